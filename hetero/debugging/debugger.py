"""`ht.debug`, under which each launch runs with checks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from hetero.backends.interface import Shape
from hetero.debugging.checked_launch import run_checked
from hetero.debugging.interpreter import interpret
from hetero.debugging.sites import Checks
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch


class Debugger:
    """While this is `scope.debugger`, it gets the thread's launches."""

    def __init__(self, checks: Checks) -> None:
        self.checks = checks

    def run(self, launch: Launch, device: Device) -> float:
        """Return the seconds that it took."""
        with _debugged_by(None):
            return run_checked(launch, device, self.checks)

    def interpret(self, definition: Definition, shape: Shape, values: tuple[Any, ...]) -> None:
        interpret(definition, shape, values)


def debug(
    *, races: bool = True, unset: bool = True, nans: bool = True
) -> AbstractContextManager[None]:
    """Inside `with ht.debug():`, a launch raises `ht.DebugError` at a mistake of these kinds.

    It also warns of a Python int that passes 64 bits, and `breakpoint()` works in a kernel.
    """
    checks = Checks(races, unset, nans)
    for name, value in checks._asdict().items():
        if value not in (True, False):
            raise TypeError(f"{name} must be True or False, not {value!r}.")
    return _debugged_by(Debugger(checks))


def debug_all_threads() -> None:
    scope.debug_all_threads(Debugger(Checks(True, True, True)))


@contextmanager
def _debugged_by(debugger: Debugger | None) -> Iterator[None]:
    scope.enter_watched(debugger=debugger)
    try:
        yield
    finally:
        scope.leave()
