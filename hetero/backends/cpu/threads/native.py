"""Loads the compiled form of `workers.py`, and gives it memory that is never freed."""

import ctypes
import os
import struct
from collections.abc import Callable
from functools import cache

from hetero.backends import cache as disk
from hetero.backends.cpu.threads.words import LINE
from hetero.backends.interrupts import deferring_interrupts
from hetero.backends.llvm import machine
from hetero.backends.llvm.calls import address_of
from hetero.backends.locks import compiling

# Calls through this handle keep the GIL, and raise any exception that they leave set.
python = ctypes.PyDLL(None) if os.name == "posix" else ctypes.pythonapi
python.PyMem_RawCalloc.restype = python.PyThread_allocate_lock.restype = ctypes.c_void_p
python.PyCFunction_NewEx.restype = ctypes.py_object

_METHOD = struct.Struct("PPiP")  # a `PyMethodDef`: name, function, flags and docstring
_FAST_CALL = 0x80  # METH_FASTCALL


def routine(name: str) -> int:
    """Return the address of a function of `workers.py`, and load that code if need be.

    Kernels call into that code, so this must be called before any kernel is loaded.
    """
    with compiling:
        _load()
        return machine.address(f"hetero_{name}")


@cache
def builtin(name: str) -> Callable[..., int]:
    """Wrap a function of `workers.py` as a Python built-in, which is quicker than ctypes."""
    method = lasting_memory(_METHOD.size + len(name) + 1)
    content = _METHOD.pack(method + _METHOD.size, routine(name), _FAST_CALL, 0) + name.encode()
    ctypes.memmove(method, content, len(content))
    function: Callable[..., int] = python.PyCFunction_NewEx(ctypes.c_void_p(method), None, None)
    return function


@cache
def _load() -> None:
    def build() -> bytes:
        with deferring_interrupts():
            from hetero.backends.cpu.threads import workers

        return workers.object_code()

    pause = python.sched_yield if os.name == "posix" else ctypes.CDLL("kernel32").SwitchToThread
    machine.define("hetero_yield", address_of(pause))
    machine.load(disk.cached(disk.key("workers", machine.identity()), build), "hetero_launch")


def lasting_memory(nbytes: int) -> int:
    """Allocate zeroed, aligned memory. It is never freed, as native threads outlive Python."""
    return int(python.PyMem_RawCalloc(1, nbytes + LINE) + LINE) & -LINE


def word(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)
