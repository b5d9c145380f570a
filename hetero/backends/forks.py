"""What is done round a fork, of which only the forking thread survives.

A fork first waits for any compile, or the child would inherit locks that nobody releases and
modules that are half imported. All other steps follow that wait, so none can block the compile.
"""

# Python runs the latest fork hook first, and that of `logging` takes a lock which the compilers
# need. So it has to be registered before ours.
import logging  # noqa: F401
import os
import time
from collections.abc import Callable

from hetero.backends.locks import compiling

Step = Callable[[], object]

_LONGEST_WAIT = 3.0  # seconds, for running kernels, of which one may be endless

_deadline = [0.0]


def seconds_left() -> float:
    """For the steps before this fork to wait."""
    return max(_deadline[0] - time.monotonic(), 0)


def _start() -> None:
    compiling.acquire()
    _deadline[0] = time.monotonic() + _LONGEST_WAIT


_before: list[Step] = [_start]
_in_parent: list[Step] = [compiling.release]
_in_child: list[Step] = [compiling.release]


def in_child(step: Step) -> None:
    _in_child.append(step)


def around(before: Step, in_parent: Step, in_child: Step) -> None:
    with compiling:  # so not during a fork
        _before.append(before)
        _in_parent.append(in_parent)
        _in_child.append(in_child)


def _run(steps: list[Step], *, backwards: bool = False) -> None:
    for step in reversed(steps) if backwards else steps:
        step()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _run(_before),
        after_in_parent=lambda: _run(_in_parent, backwards=True),
        after_in_child=lambda: _run(_in_child, backwards=True),
    )
