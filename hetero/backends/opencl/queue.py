"""An OpenCL command queue, and the launch of a kernel on it."""

import atexit
import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from hetero.backends import waiting
from hetero.backends.grids import Planner
from hetero.backends.interface import (
    Bytes,
    Copy,
    DeviceEvent,
    Executable,
    KernelCall,
    Lap,
    Memory,
    Queue,
    Recording,
    Rows,
    Shape,
    Stopwatch,
    Workload,
)
from hetero.backends.llvm.calls import NativeCall, callable_of
from hetero.backends.llvm.staged_copy import DriverCalls, staged_copy
from hetero.backends.opencl.faults import faults_of
from hetero.backends.opencl.guard import guard, translated
from hetero.backends.opencl.recording import (
    OpenCLRecording,
    check_status,
    copy_call,
    finish_call,
    flush_call,
    kernel_call,
)
from hetero.backends.packing import block_of, packer_of
from hetero.caching import cached_property
from hetero.compiler.ir import nodes as ir
from hetero.compiler.program import Program
from hetero.language.errors import DeviceError

_GROUP_SIZE = 256
# A driver queues an upload of up to this many bytes without waiting.
_LARGEST_INLINE_UPLOAD = 2**14
_EXIT_SECONDS = 2.0  # At exit, wait only this long for a queue, since a kernel may never end.


class OpenCLEvent(DeviceEvent):
    def __init__(self, event: cl.Event, stamp: cl.Event | None = None) -> None:
        self.event, self.stamp = event, stamp or event

    @property
    def nanoseconds(self) -> int:
        return int(self.stamp.profile.end)

    def wait(self) -> None:
        with guard:
            self.event.wait()

    def done(self) -> bool:
        with guard:
            status = self.event.command_execution_status
        check_status(min(status, 0))  # A negative status is the error that ended the command.
        return bool(status == cl.command_execution_status.COMPLETE)

    def seconds_since(self, earlier: "OpenCLEvent") -> float:
        with guard:
            cl.wait_for_events([self.stamp, earlier.stamp])
            return (self.nanoseconds - earlier.nanoseconds) / 1e9


class _StartOfCommand(OpenCLEvent):
    @property
    def nanoseconds(self) -> int:
        return int(self.stamp.profile.start)


class OpenCLQueue(Queue):
    """A command queue. It flushes each command, if the driver might otherwise hold it back."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self._is_gpu = queue, bool(queue.device.type & cl.device_type.GPU)
        # These events are kept, because pyopencl waits for a copy when its event is dropped.
        self._copies: list[cl.Event] = []
        self.faults = faults_of(queue.device)
        atexit.register(self._leave)

    def copy(self, copy: Copy) -> None:
        to, to_offset, source, offset, nbytes = copy
        if self.faults.blocks_on_copies and _may_block(copy):
            self.synchronize()  # The driver would wait anyway, but Ctrl-C can interrupt this wait.
        with guard:
            if not isinstance(source, Memory):
                assert isinstance(to, Memory)
                self._transfer(to.handle, source[offset : offset + nbytes], dst_offset=to_offset)
            elif not isinstance(to, Memory):
                self._transfer(to[to_offset : to_offset + nbytes], source.handle, src_offset=offset)
            else:
                cl.enqueue_copy(
                    self.queue,
                    to.handle,
                    source.handle,
                    byte_count=nbytes,
                    dst_offset=to_offset,
                    src_offset=offset,
                )
                self._start()

    def copy_rows(self, rows: Rows, *, to_host: bool) -> None:
        memory, offset, lines = rows
        if len(lines) == 1:
            self.copy(rows.as_copy(to_host=to_host))
            return
        (height, width), pitch = lines.shape, lines.strides[0]
        span = np.lib.stride_tricks.as_strided(lines, ((height - 1) * pitch + width,), (1,))
        with guard:
            self._transfer(
                *((span, memory.handle) if to_host else (memory.handle, span)),
                buffer_origin=(offset, 0),
                host_origin=(0, 0),
                region=(width, height),
                buffer_pitches=(width,),
                host_pitches=(pitch,),
            )

    def staged_copy(self, moves: Sequence[Rows], pinned: Bytes, *, to_host: bool) -> None:
        if self.faults.finishes_early:
            super().staged_copy(moves, pinned, to_host=to_host)
            return
        with guard:
            finish = finish_call(self.queue)
            driver = DriverCalls(partial(copy_call, self.queue), wait=lambda event: finish)
            check_status(staged_copy(moves, pinned, to_host, driver))
            self._forget_finished_copies()

    def record(self, commands: Sequence[KernelCall | Copy], seconds: float) -> Recording:
        with guard:
            return OpenCLRecording(self.queue, list(map(self._as_call, commands)), seconds)

    def chain(self, parts: Sequence[tuple[OpenCLRecording, int]], seconds: float) -> Recording:
        calls = [each.script.as_call(times) for each, times in parts]
        return OpenCLRecording(self.queue, calls, seconds)

    def mark(self, *, timed: bool = False) -> OpenCLEvent:
        with guard:
            event = cl.enqueue_marker(self.queue)
            self.queue.flush()
            if not timed:
                return OpenCLEvent(event)
            # NVIDIA's driver does not time markers, so a tiny fill after the marker is timed
            # instead.
            queue, scrap = self._stamping
            stamp = cl.enqueue_fill_buffer(queue, scrap, np.zeros(1, np.uint32), 0, 4, [event])
            queue.flush()
        return OpenCLEvent(event, stamp)

    def wait_for(self, event: OpenCLEvent) -> None:
        with guard:
            cl.enqueue_barrier(self.queue, [event.event])

    def synchronize(self) -> None:
        """Wait for a marker, because Ctrl-C cannot interrupt clFinish."""
        waiting.wait_for(self.mark(), is_gpu=self._is_gpu)
        with guard:
            self._forget_finished_copies()

    def launcher(self, kernel: cl.Kernel, threads: Shape, group: Shape) -> Callable[[], int]:
        """Return a function that queues a kernel, and returns the driver's status."""
        return callable_of(kernel_call(self.queue, kernel, threads, group))

    @cached_property
    def stopwatch(self) -> Stopwatch:
        with guard:
            return _OpenCLStopwatch(self)

    def _leave(self) -> None:
        """Wait a short while for the queue at exit.

        Its copies are leaked on purpose, since freeing the event of an unfinished one would block.
        """
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self.queue, self._copies)))
        with suppress(DeviceError, MemoryError):
            event, end = self.mark(), time.monotonic() + _EXIT_SECONDS
            while not event.done() and time.monotonic() < end:
                time.sleep(1e-4)

    @cached_property
    def _stamping(self) -> tuple[cl.CommandQueue, cl.Buffer]:
        """A second queue and a buffer for timing. Profiling the main queue would slow launches."""
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        scrap = cl.Buffer(self.queue.context, cl.mem_flags.WRITE_ONLY, 4)
        return cl.CommandQueue(self.queue.context, self.queue.device, profiling), scrap

    def _as_call(self, command: KernelCall | Copy) -> NativeCall:
        if isinstance(command, Copy):
            return copy_call(self.queue, command)
        assert isinstance(command.executable, OpenCLExecutable)
        return command.executable.as_call(self, command.workload, command.values)

    def _transfer(self, to: Any, source: Any, **offset: Any) -> None:
        self._forget_finished_copies()
        self._copies.append(cl.enqueue_copy(self.queue, to, source, is_blocking=False, **offset))
        self._start()

    def _start(self) -> None:
        if self.faults.holds_commands:
            self.queue.flush()

    def _forget_finished_copies(self) -> None:
        """Drop the events of copies that have ended. If one has failed, raise its error once."""
        statuses = [(event, event.command_execution_status) for event in self._copies]
        self._copies = [event for event, status in statuses if status > 0]
        for _, status in statuses:
            check_status(min(status, 0))


class _ProfilingQueue(OpenCLQueue):
    """A queue that keeps the event of each kernel, in which the driver notes its times."""

    def __init__(self, beside: cl.CommandQueue) -> None:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        super().__init__(cl.CommandQueue(beside.context, beside.device, profiling))
        self.events: list[cl.Event] = []  # each kernel waits for the last, and adds its own

    def launcher(self, kernel: cl.Kernel, threads: Shape, group: Shape) -> Callable[[], int]:
        def enqueue() -> int:
            queue, after = self.queue, self.events[-1:]
            event = cl.enqueue_nd_range_kernel(queue, kernel, threads, group, None, after)
            self.events.append(event)
            return 0

        return enqueue


class _OpenCLStopwatch(Stopwatch):
    """Profiling cannot be turned on for a queue, so a timed kernel takes a detour by another."""

    def __init__(self, queue: OpenCLQueue) -> None:
        super().__init__(queue)
        self._main, self._detour = queue, _ProfilingQueue(queue.queue)

    def bind(self, executable: Executable, workload: Workload) -> Callable[..., None]:
        return executable.bind(self._detour, workload)

    def time_kernel(self, run: Callable[..., None], values: Sequence[Any]) -> Lap:
        with self._lock, guard:
            self._detour.events = events = [self._main.mark().event]
            try:
                run(*values)
            finally:
                self._detour.queue.flush()
                cl.enqueue_barrier(self._main.queue, events[-1:])
        return _StartOfCommand(events[1]), OpenCLEvent(events[-1])

    def time(self, run: Callable[..., None], values: Sequence[Any]) -> Lap:
        with self._lock:
            start = self._stamp()
            run(*values)
            return start, self._stamp()

    def _stamp(self) -> OpenCLEvent:
        """Later work waits for the stamp, which it might otherwise delay."""
        stamp = OpenCLEvent(self._main.mark(timed=True).stamp)
        self._main.wait_for(stamp)
        return stamp


def _may_block(copy: Copy) -> bool:
    is_inline = isinstance(copy.to, Memory) and copy.nbytes <= _LARGEST_INLINE_UPLOAD
    hosts = (each for each in (copy.to, copy.source) if not isinstance(each, Memory))
    return not is_inline and not all(map(_is_pinned, hosts))


def _is_pinned(view: object) -> bool:
    while isinstance(view, np.ndarray | memoryview):
        view = view.base if isinstance(view, np.ndarray) else view.obj
    return isinstance(view, cl.MemoryMap)


def _largest_group(device: cl.Device, program: Program, kernel: cl.Kernel) -> int:
    most: int = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    if program.threads == (1, 1, 1) or (program.threads and faults_of(device).understates_groups):
        return int(device.max_work_group_size)
    return most


class OpenCLExecutable(Executable):
    def __init__(self, device: cl.Device, program: Program, built: cl.Program, entry: str) -> None:
        # A kernel should keep its program alive, but in Intel's driver for CPUs it does not.
        self._built, self._entry = built, entry
        self._kernel = kernel = cl.Kernel(built, entry)
        self._lock = threading.Lock()  # Setting arguments and queueing the kernel must be one step.
        self._values: tuple[Any, ...] | None = None  # These are the arguments that were set last.
        self._floats = [
            place
            for place, each in enumerate(program.inputs)
            if isinstance(each, ir.Input) and each.type.is_float
        ]
        self._buffer_count = sum(isinstance(each, ir.Buffer) for each in program.inputs)
        self._numbers = block_of(program.inputs[self._buffer_count :], padded=True)
        self._pack = packer_of(self._numbers)
        # Given the types, pyopencl need not try each kind of argument in turn.
        kernel.set_scalar_arg_dtypes([*[None] * self._buffer_count, np.dtype(np.void)])
        needed = self._numbers.size + self._buffer_count * device.address_bits // 8
        if needed > device.max_parameter_size:
            raise DeviceError(
                f"the arguments of `{program.function.name}` take {needed} bytes, and "
                f"{device.name} allows {device.max_parameter_size}. Stack some arrays into one, "
                "and make a long list a NumPy array. Captured lists and objects count too, and so "
                "does each field of records that the kernel uses."
            )
        self.max_group_size = _largest_group(device, program, kernel)
        most = min(_GROUP_SIZE, self.max_group_size, *device.max_work_item_sizes[:2])
        self._planner = Planner(program, most, self.max_group_size)

    def oversized_axis(self, workload: Workload) -> int | None:
        return self._planner.oversized_axis(workload)

    def bind(self, queue: OpenCLQueue, workload: Workload) -> Callable[..., None]:
        groups, group = self._planner.grid(workload)
        threads = tuple(map(int.__mul__, groups, group))
        kernel, lock = self._kernel, self._lock
        enqueue = queue.launcher(kernel, threads, group)
        flush = callable_of(flush_call(queue.queue)) if queue.faults.holds_commands else None

        def run(*values: Any) -> None:
            if guard.is_forked:
                guard.__enter__()
            try:
                with lock:
                    if values != self._values:
                        self._set(values)
                    if enqueue():  # It failed. pyopencl retries after freeing memory, or says why.
                        cl.enqueue_nd_range_kernel(queue.queue, kernel, threads, group)
            except cl.Error as error:
                raise translated(error) from None
            if flush and (status := flush()):
                check_status(status)

        return run

    def as_call(
        self, queue: OpenCLQueue, workload: Workload, values: tuple[Any, ...]
    ) -> NativeCall:
        kernel, count = cl.Kernel(self._built, self._entry), self._buffer_count
        for place, value in enumerate((*values[:count], self._pack(*values[count:]))):
            kernel.set_arg(place, value)
        groups, group = self._planner.grid(workload)
        return kernel_call(queue.queue, kernel, tuple(map(int.__mul__, groups, group)), group)

    def _set(self, values: tuple[Any, ...]) -> None:
        self._values, count = None, self._buffer_count
        self._kernel.set_args(*values[:count], self._pack(*values[count:]))
        # A float zero is never remembered, since 0.0 equals -0.0.
        if all(map(values.__getitem__, self._floats)):
            self._values = values
