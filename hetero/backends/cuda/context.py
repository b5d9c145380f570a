"""Calls into the driver: each in its device's context, and with its result checked."""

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
    code, *results = outcome
    if code:
        _, text = driver.cuGetErrorString(code)
        exception = MemoryError if code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise exception(f"CUDA reports {code.name}: {(text or b'no more is known').decode()}.")
    return results[0] if len(results) == 1 else results


def check(status: int) -> None:
    """For the status of a call through ctypes."""
    checked((driver.CUresult(status),))


class CudaContext:
    """A device's primary context, which other libraries share."""

    def __init__(self, device: Any, library: ctypes.CDLL) -> None:
        self.device, self.library = device, library
        self.spare_events: tuple[list[Any], list[Any]] = ([], [])  # untimed, and timed
        # These keep the GIL, which takes far longer to get back from other threads.
        self._push = ctypes.PYFUNCTYPE(ctypes.c_int)(("cuCtxPushCurrent_v2", library))
        self._pop = ctypes.PYFUNCTYPE(ctypes.c_int)(("cuCtxPopCurrent_v2", library))
        self._popped = ctypes.byref(ctypes.c_void_p())  # is never read
        self.is_forked = False
        self._is_exiting = sys.is_finalizing  # kept here, since by then modules may be emptied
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
        """For a function of cuda.bindings, which returns a status and then its results."""
        return checked(self.within(function, *arguments))

    def within(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call any function with this context current, and then put back the thread's own.

        PyTorch and CuPy take the current context for their current device, and none for device 0.
        """
        if self.is_forked:
            raise forked_error("CUDA")
        ours, refusal = self._pointer, 0
        try:  # the push is inside, since Ctrl-C may strike as soon as it returns
            if refusal := self._push(ours):
                check(refusal)
            return function(*arguments)
        finally:
            if not refusal:
                self._pop(self._popped)

    def release(self, function: Callable[..., Any], handle: Any) -> None:
        """For finalisers, which must not raise. After a fork the handle is the parent's."""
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
