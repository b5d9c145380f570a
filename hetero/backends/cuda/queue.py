"""A CUDA stream, and the launch of a kernel on it."""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver

from hetero.backends import waiting
from hetero.backends.cuda.context import CudaContext, check
from hetero.backends.cuda.graphs import AddNode, CudaChain, CudaRecording, copy_node
from hetero.backends.grids import Planner
from hetero.backends.interface import (
    Bytes,
    Copy,
    DeviceEvent,
    Executable,
    KernelCall,
    Memory,
    Queue,
    Recording,
    Rows,
    Workload,
)
from hetero.backends.llvm.calls import NativeCall, address_of
from hetero.backends.llvm.staged_copy import DriverCalls, ParallelCopier, staged_copy
from hetero.backends.packing import block_of, packer_of
from hetero.caching import cached_property
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program

_GROUP_SIZE = 256
_NOT_READY = int(driver.CUresult.CUDA_ERROR_NOT_READY)
_SMALLEST_PARALLEL_COPY = 8 * 2**20  # bytes
# The driver queues an upload of up to this many bytes without waiting for the stream.
_LARGEST_INLINE_UPLOAD = 2**16

# The `extra` argument of a launch holds a tag, the packed inputs, a tag, their size and a null.
_Extra: Any = ctypes.c_char_p * 5
_BLOCK_TAG, _SIZE_TAG = 1, 2
_MOST_EXTRAS = 64


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("groups", ctypes.c_uint * 3),
        ("group", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _CudaEvent(DeviceEvent):
    _event: Any = None

    def __init__(self, context: CudaContext, stream: Any, timed: bool) -> None:
        self._context, self._spares = context, context.spare_events[timed]
        self._event = context.new_event(timed=timed)
        context.call(driver.cuEventRecord, self._event, stream)

    def __del__(self) -> None:
        """Keep the event for reuse. Recording it again does not affect streams that wait for it."""
        if self._event is not None:
            self._spares.append(self._event)

    def wait(self) -> None:
        self._context.call(driver.cuEventSynchronize, self._event)

    def done(self) -> bool:
        return bool(self._context.call(self._query))

    def seconds_since(self, earlier: "_CudaEvent") -> float:
        return (
            float(self._context.call(driver.cuEventElapsedTime, earlier._event, self._event)) / 1e3
        )

    def _query(self) -> tuple[Any, bool]:
        (code,) = driver.cuEventQuery(self._event)
        return (0, False) if code == driver.CUresult.CUDA_ERROR_NOT_READY else (code, True)


class _EndOfStream(DeviceEvent):
    """Stands for all the work on a stream. Asking the stream costs less than recording an event."""

    def __init__(self, context: CudaContext, stream: Any) -> None:
        self._context, self._stream = context, ctypes.c_void_p(int(stream))

    def wait(self) -> None:
        check(self._context.within(self._context.library.cuStreamSynchronize, self._stream))

    def done(self) -> bool:
        status = self._context.within(self._context.library.cuStreamQuery, self._stream)
        if status and status != _NOT_READY:
            check(status)
        return not status

    def seconds_since(self, earlier: object) -> float:
        return math.nan


class CudaQueue(Queue):
    def __init__(
        self, context: CudaContext, copier: ParallelCopier, borrowed: int | None = None
    ) -> None:
        self._context, self._copier = context, copier
        if borrowed is None:
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
            self.stream = context.call(driver.cuStreamCreate, flags)
            destroy = weakref.finalize(self, context.release, driver.cuStreamDestroy, self.stream)
            destroy.atexit = False
        else:
            self.stream = driver.CUstream(borrowed)
        self._end = _EndOfStream(context, self.stream)

    def copy(self, copy: Copy) -> None:
        places = (*copy.addresses(), copy.nbytes)
        if not isinstance(copy.source, Memory):
            direct, host = driver.cuMemcpyHtoDAsync, copy.source
        elif not isinstance(copy.to, Memory):
            direct, host = driver.cuMemcpyDtoHAsync, copy.to
        else:
            self._context.call(driver.cuMemcpyDtoDAsync, *places, self.stream)
            return
        is_inline = host is copy.source and copy.nbytes <= _LARGEST_INLINE_UPLOAD
        if not is_inline and not self._end.done() and self._is_pageable(host):
            self.synchronize()  # The copy would wait anyway, but Ctrl-C can interrupt this wait.
        if copy.nbytes >= _SMALLEST_PARALLEL_COPY and self._is_pageable(host):
            check(self._copier.copy(copy.as_row(), host is copy.to, self._calls_with_events))
        else:
            self._context.call(direct, *places, self.stream)

    def copy_rows(self, rows: Rows, *, to_host: bool) -> None:
        memory, offset, lines = rows
        if len(lines) == 1:
            self.copy(rows.as_copy(to_host=to_host))
            return
        host, device = ("dst", "src") if to_host else ("src", "dst")
        description = driver.CUDA_MEMCPY2D()
        description.Height, description.WidthInBytes = lines.shape
        for name, value in {
            f"{host}MemoryType": driver.CUmemorytype.CU_MEMORYTYPE_HOST,
            f"{host}Host": lines.ctypes.data,
            f"{host}Pitch": lines.strides[0],
            f"{device}MemoryType": driver.CUmemorytype.CU_MEMORYTYPE_DEVICE,
            f"{device}Device": memory.address + offset,
            f"{device}Pitch": lines.shape[1],
        }.items():
            setattr(description, name, value)
        self._context.call(driver.cuMemcpy2DAsync, description, self.stream)

    def staged_copy(self, moves: Sequence[Rows], pinned: Bytes, *, to_host: bool) -> None:
        check(self._context.within(staged_copy, moves, pinned, to_host, self._calls))

    @cached_property
    def _calls(self) -> DriverCalls:
        """The calls for a staged copy with one buffer, which waits for the whole stream."""
        library, stream = self._context.library, int(self.stream)
        memcpy = address_of(library.cuMemcpyAsync)
        drain = NativeCall(address_of(library.cuStreamSynchronize), (stream,))
        return DriverCalls(
            copy=lambda copy: NativeCall(memcpy, (*copy.addresses(), copy.nbytes, stream)),
            wait=lambda event: drain,
        )

    @cached_property
    def _calls_with_events(self) -> DriverCalls:
        """The calls for a staged copy with many buffers, each of which has an event."""
        library, stream = self._context.library, int(self.stream)
        wait, record = address_of(library.cuEventSynchronize), address_of(library.cuEventRecord)
        return DriverCalls(
            copy=self._calls.copy,
            wait=lambda event: NativeCall(wait, (event,)),
            record=lambda event: NativeCall(record, (event, stream)),
        )

    def record(self, commands: Sequence[KernelCall | Copy], seconds: float) -> Recording:
        return CudaRecording(self._context, self.stream, list(map(self._node, commands)), seconds)

    def chain(
        self, parts: Sequence[tuple[CudaRecording | CudaChain, int]], seconds: float
    ) -> Recording:
        calls = [call for each, times in parts for call in each.as_calls(times)]
        return CudaChain(self._context, int(self.stream), calls, seconds)

    def _node(self, command: KernelCall | Copy) -> AddNode:
        if isinstance(command, Copy):
            return copy_node(self._context, command)
        assert isinstance(command.executable, CudaExecutable)
        return command.executable.node(command.workload, command.values)

    def mark(self, *, timed: bool = False) -> DeviceEvent:
        return _CudaEvent(self._context, self.stream, timed)

    def wait_for(self, event: _CudaEvent) -> None:
        self._context.call(driver.cuStreamWaitEvent, self.stream, event._event, 0)

    def synchronize(self) -> None:
        waiting.wait_for(self._end, is_gpu=True)

    def _is_pageable(self, host: Bytes) -> bool:
        kind = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        # The driver knows pinned memory, and answers with an error for any other.
        return bool(self._context.within(driver.cuPointerGetAttribute, kind, host.ctypes.data)[0])


class CudaExecutable(Executable):
    def __init__(self, context: CudaContext, program: Program, cubin: bytes) -> None:
        self._context, self._launch = context, context.library.cuLaunchKernelEx
        module = context.call(driver.cuModuleLoadData, cubin)
        weakref.finalize(self, context.release, driver.cuModuleUnload, module).atexit = False
        self._function = context.call(
            driver.cuModuleGetFunction, module, emit_python(program).entry.encode()
        )
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        self.max_group_size = context.call(driver.cuFuncGetAttribute, limit, self._function)
        self._planner = Planner(program, min(_GROUP_SIZE, self.max_group_size), self.max_group_size)
        self._block = block_of(program.inputs)
        self._pack = packer_of(self._block)
        self._size = ctypes.c_size_t(self._block.size)

    def oversized_axis(self, workload: Workload) -> int | None:
        return self._planner.oversized_axis(workload)

    def bind(self, queue: CudaQueue, workload: Workload) -> Callable[..., None]:
        """Launch through ctypes, since cuda.bindings takes longer over the arguments than that."""
        configuration = ctypes.byref(
            _Configuration(*self._planner.grid(workload), 0, int(queue.stream))
        )
        function = ctypes.c_void_p.from_param(int(self._function))
        launch, pack, size = self._launch, self._pack, ctypes.addressof(self._size)
        within = self._context.within

        extras: dict[bytes, Any] = {b"": None}

        def run(*values: Any) -> None:
            block = pack(*values)
            try:
                extra = extras[block]
            except KeyError:  # These are cached, since making one takes a tenth of a launch's time.
                if len(extras) > _MOST_EXTRAS:
                    extras.clear()
                extra = extras[block] = _Extra(_BLOCK_TAG, block, _SIZE_TAG, size)
            # The stream tells the driver which context to use. The context is made current only if
            # the launch fails without that, as it does with some drivers.
            if launch(configuration, function, None, extra) and (
                status := within(launch, configuration, function, None, extra)
            ):
                check(status)

        return run

    def node(self, workload: Workload, values: tuple[Any, ...]) -> AddNode:
        extra = _Extra(_BLOCK_TAG, self._pack(*values), _SIZE_TAG, ctypes.addressof(self._size))
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        groups, group = self._planner.grid(workload)
        node.func = self._function
        node.gridDimX, node.gridDimY, node.gridDimZ = groups
        node.blockDimX, node.blockDimY, node.blockDimZ = group

        def add(graph: Any, after: list[Any]) -> Any:
            node.extra = ctypes.addressof(extra)
            return self._context.call(
                driver.cuGraphAddKernelNode, graph, after or None, len(after), node
            )

        return add
