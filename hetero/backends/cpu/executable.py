"""Compiles a program for the CPU, and decides how many threads share each launch of it."""

import ctypes
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from hetero.backends import cache as disk
from hetero.backends.cores import usable_cores
from hetero.backends.cpu.caches import largest_cached_bytes
from hetero.backends.cpu.threads.native import builtin, routine, word
from hetero.backends.cpu.threads.pool import pool_of
from hetero.backends.cpu.threads.watches import Watch, of_thread
from hetero.backends.cpu.threads.words import NO_ATOMICS
from hetero.backends.interface import Compiler, Executable, Workload
from hetero.backends.interrupts import deferring_interrupts
from hetero.backends.llvm import machine
from hetero.backends.llvm.calls import NativeCall
from hetero.backends.packing import block_of
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains
from hetero.compiler.program import Program
from hetero.compiler.scheduling.scatters import ALONE, ATOMICALLY, IN_COPIES, Scattering
from hetero.compiler.target import THREADS, Target
from hetero.language.errors import DeviceError
from hetero.rounding import divided_up, rounded_up

_GRAINS_IN_A_SHARE = 32
_MOST_OPERATIONS_IN_A_GRAIN = 2**24  # Ctrl-C is noticed between grains, and this is about 10 ms.
_MOST_OPERATIONS_FOR_A_COPY = 2**29
_MOST_SCRATCH_BYTES = 2**22  # This limits the local and private arrays of one thread.
_UNEVEN = 1.1  # The busiest thread may have this many times the average number of blocks.
_JOB = struct.Struct("6q")

_addresses: dict[str, int] = {}


class _Shares(NamedTuple):
    length: int  # of the range that the threads share
    grain: int  # how much of it a thread takes at once
    members: int  # the number of threads
    way: int  # in which the launch would like to make its atomics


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
            largest_cached_bytes=largest_cached_bytes(),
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
        # Without groups, local arrays are the compiler's own, and it limits them itself.
        needed = program.private_bytes + program.local_bytes * bool(program.function.group)
        if needed > _MOST_SCRATCH_BYTES:
            raise DeviceError(
                f"`{program.function.name}` needs {needed} bytes for the arrays of the work-items "
                f"that run together, and the CPU allows {_MOST_SCRATCH_BYTES}. Use smaller "
                "private arrays, or a smaller group."
            )
        self._program, self._sides = program, program.function.group
        self._launch, self.address_of = builtin("launch_from_python"), builtin("address_of_array")
        self._address = _address_of(program)
        # The block's first 8 bytes are for the address of the watch.
        self._pack = struct.Struct(f"8x{block_of(program.inputs).format}").pack
        self._lanes = program.items_per_thread
        self._way = ATOMICALLY if contains(program.function.body, ir.Atomic) else NO_ATOMICS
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
        count, grain, _, way = self._shares(workload)
        if count <= grain and way == NO_ATOMICS:
            return NativeCall(self._address, (start, 0, count), block)
        arguments = (ctypes.addressof(job), start, watch.address)
        return NativeCall(routine("launch"), arguments, (job, block))

    def _job(self, workload: Workload) -> tuple[bytes, bool]:
        """Return the packed job for `workers.launch`, and whether it needs the thread pool."""
        shares = self._shares(workload)
        return _JOB.pack(self._pool.address, self._address, *shares), shares.members > 1

    def _shares(self, workload: Workload) -> _Shares:
        count, grain, members = self._even_shares(workload)
        if not isinstance(scattering := self._program.schedule.loops, Scattering):
            return _Shares(count, grain, members, self._way)
        way = scattering.quickest_way(count * workload.operations, members)
        if way == IN_COPIES:  # Each grain clears and merges a copy, so there must be few.
            most = divided_up(_MOST_OPERATIONS_FOR_A_COPY, workload.operations)
            wanted = max(grain, min(scattering.fewest_items(workload.operations), most))
            grains = members * max(divided_up(count, members * most), count // (members * wanted))
            grain = self._rounded(divided_up(count, grains), workload)
        return _Shares(count, grain, 1 if way == ALONE else members, way)

    def _even_shares(self, workload: Workload) -> tuple[int, int, int]:
        shares, operations = workload.shares(self._lanes), workload.operations
        if self._program.cover and all(workload.extent):
            return self._shares_of_blocks(workload, shares)
        if self._sides:  # If work-items cooperate, the range counts groups.
            groups = tuple(map(int.__floordiv__, workload.extent, self._sides))
            workload = workload._replace(extent=groups)
            operations *= math.prod(self._sides)
        workload = workload._replace(extent=(workload.parts, *workload.extent))
        operations = divided_up(operations, workload.parts)
        count = math.prod(workload.extent)
        members = max(1, min(self._threads, count, shares))
        grains = members * min(_GRAINS_IN_A_SHARE, shares // members) if members > 1 else 1
        grain = min(divided_up(count, grains), divided_up(_MOST_OPERATIONS_IN_A_GRAIN, operations))
        return count, self._rounded(grain, workload) if grain < count else count, members

    def _shares_of_blocks(self, workload: Workload, shares: int) -> tuple[int, int, int]:
        """A grain is one block. Large blocks are faster, but every thread should get as many."""
        blocking: Any = self._program.schedule.loops
        extent, last = workload.extent, self._program.cover[-1]
        if blocking.flat_row:
            extent = (extent[0] // blocking.flat_row, blocking.flat_row)
        count = self._program.group_count(extent) * workload.parts
        members = max(1, min(self._threads, count, shares))
        line = divided_up(extent[last.axes[0]], last.length)
        lines, pieces = count // line, divided_up(line, blocking.longest_run)
        while pieces < line and rounded_up(lines * pieces, members) > _UNEVEN * lines * pieces:
            pieces += 1
        blocks_at_once = max(1, lines * pieces // (members * _GRAINS_IN_A_SHARE))
        return count, divided_up(line, pieces) * blocks_at_once, members

    def _rounded(self, grain: int, workload: Workload) -> int:
        """Round a grain up to whole rows, or else to whole vectors."""
        count = math.prod(workload.extent)
        if grain >= workload.extent[-1]:
            unit = workload.extent[-1]
        else:
            unit = self._lanes if count >= 2 * self._lanes and not self._sides else 1
        return rounded_up(grain, unit)
