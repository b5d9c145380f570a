"""Compiles a program for the CPU, and decides how many threads share each launch of it."""

import ctypes
import math
import struct
from collections.abc import Callable
from typing import Any

from hetero.backends import cache as disk
from hetero.backends.cores import usable_cores
from hetero.backends.cpu.threads.native import builtin, routine, word
from hetero.backends.cpu.threads.pool import pool_of
from hetero.backends.cpu.threads.watches import Watch, of_thread
from hetero.backends.interface import Compiler, Executable, Workload
from hetero.backends.interrupts import deferring_interrupts
from hetero.backends.llvm import machine
from hetero.backends.llvm.calls import NativeCall
from hetero.backends.packing import block_of
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program
from hetero.compiler.target import THREADS, Target
from hetero.language.errors import DeviceError
from hetero.rounding import divided_up, rounded_up

_GRAINS_IN_A_SHARE = 32
_MOST_OPERATIONS_IN_A_GRAIN = 2**24  # Ctrl-C is noticed between grains, and this is about 10 ms.
_MOST_SCRATCH_BYTES = 2**22  # This limits the local and private arrays of one thread.
_JOB = struct.Struct("5q")

_addresses: dict[str, int] = {}


class CpuCompiler(Compiler):
    shares_host_memory = True

    def __init__(self) -> None:
        self.target = Target(
            THREADS,
            lanes=machine.lanes(),
            loads_rows=True,
            has_pointers=True,
            atomic_float_bits=(32, 64),
            privatised_bytes=2**19,
        )

    def source(self, program: Program) -> str:
        return emit_python(program).text

    def assembly(self, program: Program) -> str:
        with deferring_interrupts():
            from hetero.backends.cpu import build

        return build.assembly(program, emit_python(program).entry)


def _address_of(program: Program) -> int:
    text = without_comments(emit_python(program).text)
    key = disk.key(text, program.precision, machine.identity())
    symbol = f"kernel_{key}"

    def object_code() -> bytes:
        with deferring_interrupts():
            from hetero.backends.cpu import build

        return build.object_code(program, symbol)

    if key not in _addresses:
        _addresses[key] = machine.load(disk.cached(key, object_code), symbol)
    return _addresses[key]


class CpuExecutable(Executable):
    max_group_size = 1024

    def __init__(self, program: Program) -> None:
        if (needed := program.local_bytes + program.private_bytes) > _MOST_SCRATCH_BYTES:
            raise DeviceError(
                f"`{program.function.name}` needs {needed} bytes for the arrays of the work-items "
                f"that run together, and the CPU allows {_MOST_SCRATCH_BYTES}. Use smaller "
                "private arrays, or a smaller group."
            )
        self._sides = program.function.group
        self._launch, self.address_of = builtin("launch_from_python"), builtin("address_of_array")
        self._address = _address_of(program)
        # The block's first 8 bytes are for the address of the watch.
        self._pack = struct.Struct(f"8x{block_of(program.inputs).format}").pack
        self._lanes = program.items_per_thread
        self._threads = usable_cores()
        self._pool = pool_of(self._threads)

    def bind(self, queue: Any, workload: Workload) -> Callable[..., None]:
        launch, pack, pool = self._launch, self._pack, self._pool
        job, is_shared = self._job(workload)

        def run(*values: Any) -> None:
            if is_shared and not pool.is_started:
                pool.start()
            if launch(job, pack(*values), of_thread.address):
                of_thread.watch.raise_cause()

        return run

    def as_call(self, watch: Watch, workload: Workload, values: tuple[Any, ...]) -> NativeCall:
        """Return the launch as a native call. The thread pools must be started before it runs."""
        job, block = map(ctypes.create_string_buffer, (self._job(workload)[0], self._pack(*values)))
        word(start := ctypes.addressof(block)).value = watch.address
        count, grain, _ = self._shares(workload)
        if count <= grain:
            return NativeCall(self._address, (start, 0, count), block)
        arguments = (ctypes.addressof(job), start, watch.address)
        return NativeCall(routine("launch"), arguments, (job, block))

    def _job(self, workload: Workload) -> tuple[bytes, bool]:
        """Return the packed job for `workers.launch`, and whether it needs the thread pool."""
        count, grain, members = self._shares(workload)
        return _JOB.pack(self._pool.address, self._address, count, grain, members), members > 1

    def _shares(self, workload: Workload) -> tuple[int, int, int]:
        """Return the range's length, how much a thread takes at once, and the thread count."""
        shares, operations = workload.shares(self._lanes), workload.operations
        if self._sides:  # If work-items cooperate, the range counts groups.
            groups = tuple(map(int.__floordiv__, workload.extent, self._sides))
            workload = workload._replace(extent=groups)
            operations *= math.prod(self._sides)
        count = math.prod(workload.extent)
        members = min(self._threads, count, shares)
        grains = members * min(_GRAINS_IN_A_SHARE, shares // members) if members > 1 else 1
        grain = min(divided_up(count, grains), divided_up(_MOST_OPERATIONS_IN_A_GRAIN, operations))
        return count, self._rounded(grain, workload) if grain < count else count, members

    def _rounded(self, grain: int, workload: Workload) -> int:
        """Round a grain up to whole rows, or else to whole vectors."""
        count = math.prod(workload.extent)
        if grain >= workload.extent[-1]:
            unit = workload.extent[-1]
        else:
            unit = self._lanes if count >= 2 * self._lanes and not self._sides else 1
        return rounded_up(grain, unit)
