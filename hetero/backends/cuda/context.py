"""Calls the CUDA driver in the right device's context, and checks the result."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from hetero.backends import forks
from hetero.backends.interface import forked_error
from hetero.caching import cached_property
from hetero.language.errors import DeviceError


def checked(outcome: tuple[Any, ...]) -> Any:
    """Take what a function of cuda.bindings returned, and raise its error or give its results."""
    code, *results = outcome
    if code:
        _, text = driver.cuGetErrorString(code)
        exception = MemoryError if code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise exception(f"CUDA reports {code.name}: {(text or b'no more is known').decode()}.")
    return results[0] if len(results) == 1 else results


def check(status: int) -> None:
    """Raise the error for a status that a call through ctypes returned, unless it is 0."""
    checked((driver.CUresult(status),))


class CudaContext:
    """A device's primary context, which other libraries share."""

    def __init__(self, device: Any, library: ctypes.CDLL) -> None:
        self.device, self.library = device, library
        # The first list has untimed events, and the second has timed ones.
        self.spare_events: tuple[list[Any], list[Any]] = ([], [])
        # These calls keep the GIL, since getting it back would take far longer than they do.
        self._push = ctypes.PYFUNCTYPE(ctypes.c_int)(("cuCtxPushCurrent_v2", library))
        self._pop = ctypes.PYFUNCTYPE(ctypes.c_int)(("cuCtxPopCurrent_v2", library))
        # The driver writes here, and nobody reads it.
        self._popped = ctypes.byref(ctypes.c_void_p())
        self.is_forked = False
        # This is kept here because modules may be emptied while Python exits.
        self._is_exiting = sys.is_finalizing
        forks.in_child(lambda: setattr(self, "is_forked", True))

    @cached_property
    def handle(self) -> Any:
        return checked(driver.cuDevicePrimaryCtxRetain(self.device))

    @cached_property
    def _pointer(self) -> Any:
        return ctypes.c_void_p.from_param(int(self.handle))

    @property
    def is_started(self) -> bool:
        return "handle" in vars(self)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function of cuda.bindings in this context. Return its results, or raise."""
        return checked(self.within(function, *arguments))

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call any function with this context current, and then restore the thread's own context.

        PyTorch and CuPy work out their current device from the current context, so leaving ours in
        place could move their work to another GPU.
        """
        if self.is_forked:
            raise forked_error("CUDA")
        ours, refusal = self._pointer, 0
        try:  # The push is inside the `try`, because Ctrl-C may arrive just after it.
            if refusal := self._push(ours):
                check(refusal)
            return function(*arguments)
        finally:
            if not refusal:
                self._pop(self._popped)

    def release(self, function: Callable[..., Any], handle: Any) -> None:
        """Free a handle without ever raising, as a finaliser needs.

        In a forked child this does nothing, because the handle belongs to the parent.
        """
        try:
            if not self._is_exiting():
                self.call(function, handle)
        except DeviceError:
            return

    def new_event(self, *, timed: bool = False) -> Any:
        try:
            return self.spare_events[timed].pop()
        except IndexError:
            flags = 0 if timed else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
            return self.call(driver.cuEventCreate, flags)
