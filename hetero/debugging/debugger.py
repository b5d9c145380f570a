"""`ht.debug`, under which each launch runs with checks."""

from contextlib import AbstractContextManager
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
        with _DebuggedBy(None):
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
    return _DebuggedBy(Debugger(checks))


def debug_all_threads() -> None:
    scope.debug_all_threads(Debugger(Checks(True, True, True)))


class _DebuggedBy(AbstractContextManager[None]):
    def __init__(self, debugger: Debugger | None) -> None:
        self._debugger = debugger

    def __enter__(self) -> None:
        scope.enter_watched(debugger=self._debugger)

    def __exit__(self, *exception: object) -> None:
        scope.leave()
