"""Calls into the driver: each in its device's context, and with its result checked."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from hetero.backends.interface import forked_error
from hetero.language.errors import DeviceError


def checked(outcome: tuple[Any, ...]) -> Any:
    code, *results = outcome
    if code:
        _, text = driver.cuGetErrorString(code)
        exception = MemoryError if code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise exception(f"CUDA reports {code.name}: {(text or b'no more is known').decode()}.")
    return results[0] if len(results) == 1 else results


class Context:
    """A device's primary context, which other libraries share."""

    def __init__(self, device: Any, library: ctypes.CDLL) -> None:
        self.device, self.library = device, library
        self.spare_events: tuple[list[Any], list[Any]] = ([], [])  # untimed, and timed
        # This way keeps the GIL, which takes far longer to get back from other threads.
        self._get_current = ctypes.PYFUNCTYPE(ctypes.c_int)(("cuCtxGetCurrent", library))
        self.is_forked = False
        self._is_exiting = sys.is_finalizing  # kept here, since by then modules may be emptied
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))

    @cached_property
    def handle(self) -> Any:
        return checked(driver.cuDevicePrimaryCtxRetain(self.device))

    @property
    def is_started(self) -> bool:
        return "handle" in vars(self)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.is_forked:
            raise forked_error("CUDA")
        self._get_current(ctypes.byref(found := ctypes.c_void_p()))
        current = found.value or 0
        if not current:
            checked(driver.cuCtxSetCurrent(self.handle))
        if current in (0, int(self.handle)):
            return checked(function(*arguments))
        # The current context is another library's choice of device, so it is put back.
        checked(driver.cuCtxPushCurrent(self.handle))
        try:
            return checked(function(*arguments))
        finally:
            driver.cuCtxPopCurrent()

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
