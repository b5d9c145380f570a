"""The CPU as a device. Its queue does each job at once, on the calling thread."""

import contextlib
import ctypes
import os
import platform
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hetero.backends.cpu.executable import CpuCompiler, CpuExecutable
from hetero.backends.cpu.threads.pool import start_pools
from hetero.backends.cpu.threads.watches import Watch, stop_thread
from hetero.backends.interface import (
    Bytes,
    Copy,
    DeviceEvent,
    DeviceProperties,
    Executable,
    Hardware,
    KernelCall,
    Memory,
    Playback,
    Queue,
    Recording,
    Rows,
)
from hetero.backends.llvm.calls import NativeCall, Script, address_of
from hetero.compiler.program import Program

_ALIGNMENT = 64
_DLPACK_CPU = 1


class _CpuEvent(DeviceEvent):
    def __init__(self) -> None:
        self._time = time.perf_counter()

    def wait(self) -> None:
        """The CPU's work has always ended already."""

    def done(self) -> bool:
        return True

    def seconds_since(self, earlier: "_CpuEvent") -> float:
        return self._time - earlier._time


class _CpuRecording(Recording):
    def __init__(self, calls: Sequence[NativeCall], watch: Watch) -> None:
        self.script, self._watch = Script(calls), watch

    def is_brief(self, times: int) -> bool:
        return False

    def play(self, times: int, playback: Playback) -> None:
        start_pools()
        self._watch.reset()
        playback.abort = self._watch.stop
        playback.begin()
        status = self.script.repeat(times, playback)
        playback.abort = None
        if status and not playback.is_stopped:
            self._watch.raise_cause()


class _CpuQueue(Queue):
    def __init__(self) -> None:
        self._watch = Watch()  # One is enough, as a queue plays one recording at a time.

    def copy(self, copy: Copy) -> None:
        ctypes.memmove(*copy.addresses(), copy.nbytes)

    def copy_rows(self, rows: Rows, *, to_host: bool) -> None:
        owner: Any = rows.memory.owner
        dense = owner[rows.offset : rows.offset + rows.host.size].reshape(rows.host.shape)
        np.copyto(*((rows.host, dense) if to_host else (dense, rows.host)))

    def record(self, commands: Sequence[KernelCall | Copy], seconds: float) -> Recording:
        return _CpuRecording(list(map(self._as_call, commands)), self._watch)

    def chain(self, parts: Sequence[tuple[_CpuRecording, int]], seconds: float) -> Recording:
        return _CpuRecording([each.script.as_call(times) for each, times in parts], self._watch)

    def _as_call(self, command: KernelCall | Copy) -> NativeCall:
        if isinstance(command, Copy):
            arguments = (*command.addresses(), command.nbytes)
            return NativeCall(address_of(ctypes.memmove), arguments, has_status=False)
        assert isinstance(command.executable, CpuExecutable)
        return command.executable.as_call(self._watch, command.workload, command.values)

    def mark(self, *, timed: bool = False) -> DeviceEvent:
        return _CpuEvent()

    def wait_for(self, event: DeviceEvent) -> None:
        """The CPU's work has always ended already."""

    def synchronize(self) -> None:
        """The CPU's work has always ended already."""


class Cpu(Hardware):
    def __init__(self) -> None:
        self.compiler = CpuCompiler()
        memory = _physical_memory()
        self.properties = DeviceProperties(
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
        """NumPy frees the memory when the last reference to its owner is dropped."""

    def allocate_pinned(self, nbytes: int) -> Bytes:
        """Return ordinary aligned memory. The CPU reads it directly, so it needs no pinning."""
        block = np.empty(nbytes + _ALIGNMENT, np.uint8)
        start = -block.ctypes.data % _ALIGNMENT
        return block[start : start + nbytes]

    def new_queue(self) -> Queue:
        return _CpuQueue()

    def load(self, program: Program) -> Executable:
        return CpuExecutable(program)

    def stop_launch(self, thread: int) -> None:
        stop_thread(thread)


def _model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if found := re.match(r"model name\s*: (.+)", line):
                return found[1]
    return platform.processor() or platform.machine()


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        return 2**40  # The size is unknown, so an allocation that is too large fails by itself.
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
