"""Records commands as calls of the OpenCL driver, so that compiled code can repeat them."""

import ctypes
import inspect
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import pyopencl as cl

from hetero.backends.interface import Copy, Memory, Playback, Recording
from hetero.backends.llvm.calls import NativeCall, Script, address_of, callable_of
from hetero.backends.opencl.guard import error_for, guard

_MOST_BRIEF_CALLS = 8  # This many calls take about as long as waking another thread.
_STATUSES: Any = cl.status_code
_Sizes: Any = ctypes.c_size_t * 3


class OpenCLRecording(Recording):
    def __init__(self, queue: cl.CommandQueue, calls: Sequence[NativeCall], seconds: float) -> None:
        self._finish = finish_call(queue)
        self.script = Script(calls, self._finish, seconds)

    def is_brief(self, times: int) -> bool:
        is_drained = times > self.script.rounds_between_drains
        return times * self.script.commands <= _MOST_BRIEF_CALLS and not is_drained

    def play(self, times: int, playback: Playback) -> None:
        with guard:
            playback.begin()
            check_status(self.script.repeat(times, playback))
            # The process may be about to end, which a driver with queued steps does not survive.
            if playback.is_stopped.value:
                check_status(callable_of(self._finish)())


def check_status(status: int) -> None:
    if status:
        raise error_for(status, _STATUSES.to_string(status, "error %d"))


def finish_call(queue: cl.CommandQueue) -> NativeCall:
    return _call("clFinish", queue, owner=queue)


def flush_call(queue: cl.CommandQueue) -> NativeCall:
    return _call("clFlush", queue, owner=queue)


def kernel_call(
    queue: cl.CommandQueue, kernel: cl.Kernel, threads: Sequence[int], group: Sequence[int]
) -> NativeCall:
    """Return a call that queues a kernel, with the arguments that the kernel has at that time."""
    sizes = _Sizes(*threads), _Sizes(*group)
    addresses = map(ctypes.addressof, sizes)
    return _call("clEnqueueNDRangeKernel", queue, kernel, 3, 0, *addresses, owner=(kernel, sizes))


def copy_call(queue: cl.CommandQueue, copy: Copy) -> NativeCall:
    to, to_offset, source, offset, nbytes = copy
    if not isinstance(to, Memory):
        assert isinstance(source, Memory)
        host = to.ctypes.data + to_offset
        return _call("clEnqueueReadBuffer", queue, source.handle, False, offset, nbytes, host)
    if not isinstance(source, Memory):
        host = source.ctypes.data + offset
        return _call("clEnqueueWriteBuffer", queue, to.handle, False, to_offset, nbytes, host)
    return _call("clEnqueueCopyBuffer", queue, source.handle, to.handle, offset, to_offset, nbytes)


def _call(name: str, *arguments: Any, owner: object = None) -> NativeCall:
    """Return a call of the driver. The arguments that are left out are for events, and are 0."""
    numbers = tuple(int(getattr(each, "int_ptr", each)) for each in arguments)
    return NativeCall(address_of(getattr(loader(), name)), numbers, owner)


@cache
def loader() -> ctypes.CDLL:
    """Return the OpenCL library that pyopencl is linked with, which may be its own copy."""
    extension = inspect.getfile(cl.Platform)  # This is pyopencl's compiled module.
    return ctypes.CDLL(extension if os.name == "posix" else "OpenCL.dll")
