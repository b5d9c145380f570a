"""Compiles a program for the CPU, and decides how many threads share each launch of it."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

from hetero.backends import cache as disk
from hetero.backends.cores import usable_cores
from hetero.backends.cpu.team import team_of
from hetero.backends.interface import Compiler, Executable, Workload
from hetero.backends.llvm import machine
from hetero.backends.llvm.calls import Call, address_of
from hetero.backends.packing import block_of
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program, Target
from hetero.language.errors import DeviceError
from hetero.rounding import divided_up, rounded_up

_GRAINS_IN_A_SHARE = 32
_MOST_STACK_BYTES = 2**22  # for the arrays of a kernel; threads commonly have twice that

_addresses: dict[str, int] = {}


class CpuCompiler(Compiler):
    shares_host_memory = True

    def __init__(self) -> None:
        self.target = Target(
            lanes=machine.lanes(), has_pointers=True, adds_floats=True, tally_bytes=2**19
        )

    def source(self, program: Program) -> str:
        return emit_python(program).text

    def assembly(self, program: Program) -> str:
        from hetero.backends.cpu import build

        module = build.kernel_module(program, emit_python(program).entry)
        return str(build.target_machine().emit_assembly(module))


def _address_of(program: Program) -> int:
    text = without_comments(emit_python(program).text)
    key = disk.key(text, program.precision, machine.identity())
    symbol = f"kernel_{key}"

    def object_code() -> bytes:
        from hetero.backends.cpu import build

        return bytes(build.target_machine().emit_object(build.kernel_module(program, symbol)))

    if key not in _addresses:
        _addresses[key] = machine.load(disk.cached(key, object_code), symbol)
    return _addresses[key]


class CpuExecutable(Executable):
    max_group_size = 1024

    def __init__(self, program: Program) -> None:
        if (needed := program.local_bytes + program.private_bytes) > _MOST_STACK_BYTES:
            raise DeviceError(
                f"`{program.function.name}` needs {needed} bytes for the arrays of the work-items "
                f"that run together, and the CPU allows {_MOST_STACK_BYTES}. Use smaller private "
                "arrays, or a smaller group."
            )
        self._sides = program.function.group
        self._address = _address_of(program)
        # Without argument types, ctypes converts nothing: that halves the time of a call.
        self._alone: Callable[..., None] = ctypes.CFUNCTYPE(None)(self._address)
        self._pack = block_of(program.inputs).pack
        self._lanes = program.items_per_thread
        self._threads = usable_cores()
        if self._threads > 1:  # now, so that a later launch of more items need not compile
            self._team = team_of(self._threads)

    def bind(self, queue: Any, workload: Workload) -> Callable[..., None]:
        (count, grain, members), pack = self._shares(workload), self._pack
        if members <= 1:
            alone, begin, end = self._alone, *_as_arguments(0, count)
            return lambda *values: alone(pack(*values), begin, end)
        team, lead = self._team, self._team.lead
        shared, function, *sizes = _as_arguments(team.address, self._address, count, grain, members)

        def together(*values: Any) -> None:
            if not team.is_started:
                team.start()
            lead(shared, function, pack(*values), *sizes)

        return together

    def as_call(self, workload: Workload, values: tuple[Any, ...]) -> Call:
        """Teams have to be started before it is made."""
        count, grain, members = self._shares(workload)
        block = ctypes.create_string_buffer(self._pack(*values))
        if members <= 1:
            return Call(self._address, (ctypes.addressof(block), 0, count), block, False)
        start = (self._team.address, self._address, ctypes.addressof(block))
        return Call(address_of(self._team.lead), (*start, count, grain, members), block, False)

    def _shares(self, workload: Workload) -> tuple[int, int, int]:
        """The length of the range, how much of it a thread takes at a time, and the threads."""
        shares = workload.shares(self._lanes)
        if self._sides:  # its range counts groups
            groups = tuple(map(int.__floordiv__, workload.extent, self._sides))
            workload = workload._replace(extent=groups)
        count = math.prod(workload.extent)
        members = min(self._threads, count, shares)
        return count, self._grain(workload, members, shares) if members > 1 else count, members

    def _grain(self, workload: Workload, members: int, shares: int) -> int:
        """Work-items to take at a time: whole rows or whole vectors, where there are enough."""
        grains = members * min(_GRAINS_IN_A_SHARE, shares // members)
        count = math.prod(workload.extent)
        grain = divided_up(count, grains)
        if grain >= workload.extent[-1]:
            unit = workload.extent[-1]
        else:
            unit = self._lanes if count >= 2 * self._lanes and not self._sides else 1
        return rounded_up(grain, unit)


def _as_arguments(*values: int) -> list[Any]:
    return [ctypes.c_int64.from_param(value) for value in values]
