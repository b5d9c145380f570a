"""The CPU as a device. Its queue does each job at once, on the calling thread."""

import contextlib
import ctypes
import os
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np

from hetero.backends.cpu.executable import CpuCompiler, CpuExecutable
from hetero.backends.interface import Bytes, Executable, Facts, Hardware, Marker, Memory, Queue
from hetero.compiler.program import Program

_ALIGNMENT = 64
_DLPACK_CPU = 1


class _Passed(Marker):
    def wait(self) -> None:
        """Nothing is ever pending."""

    def done(self) -> bool:
        return True


class _CpuQueue(Queue):
    def upload(self, memory: Memory, offset: int, host: Bytes) -> None:
        ctypes.memmove(memory.address + offset, host.ctypes.data, host.nbytes)

    def download(self, host: Bytes, memory: Memory, offset: int) -> None:
        ctypes.memmove(host.ctypes.data, memory.address + offset, host.nbytes)

    def copy(self, to: Memory, to_offset: int, source: Memory, offset: int, nbytes: int) -> None:
        ctypes.memmove(to.address + to_offset, source.address + offset, nbytes)

    def mark(self) -> Marker:
        return _Passed()

    def synchronize(self) -> None:
        """Nothing is ever pending."""


class Cpu(Hardware):
    def __init__(self) -> None:
        self.compiler = CpuCompiler()
        memory = _physical_memory()
        self.facts = Facts(
            _model(),
            identity="cpu",
            memory=memory,
            largest_allocation=memory,
            local_memory=256 * 1024,
            max_group_size=CpuExecutable.max_group_size,
            is_gpu=False,
            dlpack_device=(_DLPACK_CPU, 0),
        )

    def preferred_width(self, dtype: np.dtype[Any]) -> int:
        return max(1, min(16, self.compiler.target.lanes * 4 // dtype.itemsize))

    def allocate(self, nbytes: int) -> Memory:
        block = self.allocate_pinned(nbytes)
        return Memory(block.ctypes.data, block.ctypes.data, nbytes, block)

    def free(self, memory: Memory) -> None:
        """NumPy frees it with its owner."""

    def allocate_pinned(self, nbytes: int) -> Bytes:
        """No bus lies between this device and the host, so there is nothing to lock pages for."""
        block = np.empty(nbytes + _ALIGNMENT, np.uint8)
        start = -block.ctypes.data % _ALIGNMENT
        return block[start : start + nbytes]

    def new_queue(self) -> Queue:
        return _CpuQueue()

    def load(self, program: Program) -> Executable:
        return CpuExecutable(program)


def _model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if found := re.match(r"model name\s*: (.+)", line):
                return found[1]
    return platform.processor() or platform.machine()


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 2**40  # unknown: allocating will tell
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
