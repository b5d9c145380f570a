"""Runs hetero's hooks before and after a fork. Only the forking thread survives in the child.

A fork first waits for any compile to end. Otherwise the child would inherit locks that nobody
releases, and modules that are half imported. The other hooks run after that wait, so none of them
can block the compile.
"""

# Before a fork, Python runs the hooks in the reverse order of their registration. The hook of
# `logging` takes a lock that a running compile needs, so it must run after ours has waited for that
# compile. Importing `logging` here registers its hook first.
import logging  # noqa: F401
import os
import time
from collections.abc import Callable

from hetero.backends.locks import compiling

Step = Callable[[], object]

# A fork waits at most this many seconds for running kernels, since one may never end.
_LONGEST_WAIT = 3.0

_deadline = [0.0]


def seconds_left() -> float:
    """Return how much longer the hooks before this fork may wait."""
    return max(_deadline[0] - time.monotonic(), 0)


def _start() -> None:
    compiling.acquire()
    _deadline[0] = time.monotonic() + _LONGEST_WAIT


_before: list[Step] = [_start]
_in_parent: list[Step] = [compiling.release]
_in_child: list[Step] = [compiling.release]


def in_child(step: Step) -> None:
    """Register a function to be called in the child after each fork."""
    _in_child.append(step)


def around(before: Step, in_parent: Step, in_child: Step) -> None:
    """Register functions to be called before each fork, and after it in each process."""
    with compiling:  # A fork holds this lock, so it sees all three hooks or none.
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
