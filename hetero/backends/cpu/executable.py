"""Compiles a program for the CPU, and decides how many threads share each launch of it."""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from hetero.backends import cache as disk
from hetero.backends.cores import usable_cores
from hetero.backends.cpu import machine
from hetero.backends.cpu.team import Team
from hetero.backends.interface import MOST_STACK_BYTES, Compiler, Executable, Workload
from hetero.backends.locks import compiling
from hetero.backends.packing import block_of
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program, Target
from hetero.language.errors import DeviceError

# In operations of one SIMD instruction each: a few microseconds, which repay one more thread.
_SMALLEST_SHARE = 12_000
_GRAINS_IN_A_SHARE = 32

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


@cache
def _team(size: int) -> Team:
    return Team(size)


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
        if (needed := program.local_bytes + program.private_bytes) > MOST_STACK_BYTES:
            raise DeviceError(
                f"`{program.function.name}` needs {needed} bytes for the arrays of the work-items "
                f"that run together, and the CPU allows {MOST_STACK_BYTES}. Use smaller private "
                "arrays, or a smaller group."
            )
        self._sides = program.function.group
        self._address = _address_of(program)
        # Without argument types, ctypes converts nothing: that halves the time of a call.
        self._alone: Callable[..., None] = ctypes.CFUNCTYPE(None)(self._address)
        self._pack = block_of(program.inputs).pack
        self._lanes = program.items_per_thread
        self._threads = usable_cores()
        if self._threads > 1:
            _team(self._threads)  # now, so that a later launch of more items need not compile

    def bind(self, queue: Any, workload: Workload) -> Callable[..., None]:
        work = math.prod(workload.extent) * workload.operations // self._lanes
        if self._sides:  # its range counts groups
            groups = tuple(map(int.__floordiv__, workload.extent, self._sides))
            workload = workload._replace(extent=groups)
        count, pack = math.prod(workload.extent), self._pack
        members = min(self._threads, count, work // _SMALLEST_SHARE)
        if members <= 1:
            alone, begin, end = self._alone, *_as_arguments(0, count)
            return lambda *values: alone(pack(*values), begin, end)
        team = _team(self._threads)
        grain = self._grain(workload, members, work)
        lead = team.lead
        shared, function, *sizes = _as_arguments(team.address, self._address, count, grain, members)

        def together(*values: Any) -> None:
            if not team.is_started:
                with compiling:
                    if not team.is_started:
                        team.start()
            lead(shared, function, pack(*values), *sizes)

        return together

    def _grain(self, workload: Workload, members: int, work: int) -> int:
        """Work-items to take at a time: whole rows or whole vectors, where there are enough."""
        grains = members * min(_GRAINS_IN_A_SHARE, work // (members * _SMALLEST_SHARE))
        count = math.prod(workload.extent)
        grain = -(-count // grains)
        if grain >= workload.extent[-1]:
            unit = workload.extent[-1]
        else:
            unit = self._lanes if count >= 2 * self._lanes and not self._sides else 1
        return -(-grain // unit) * unit


def _as_arguments(*values: int) -> list[Any]:
    return [ctypes.c_int64.from_param(value) for value in values]
