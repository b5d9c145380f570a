"""A kernel as compiled for one signature, and all that is worked out for it only once."""

import inspect
import operator
import warnings
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from hetero.backends.interface import Executable, Shape
from hetero.backends.locks import compiling
from hetero.caching import cached_property
from hetero.compiler.analysis.integers.assumptions import LARGE, MODEST, Sample
from hetero.compiler.analysis.races import race_check
from hetero.compiler.frontend.translate import Translation, translate
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.ir.types import FLOAT64
from hetero.compiler.ir.walk import operands, scratch_bytes, target, walk
from hetero.compiler.program import Program
from hetero.compiler.schedule import Schedule
from hetero.compiler.signature import RESERVE, Signature
from hetero.compiler.strides import StrideSpecialisation
from hetero.compiler.target import Target
from hetero.compiler.variant import Variant, hold
from hetero.language.errors import KernelWarning
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device, state_of

_MOST_SIGNATURES = 256
_MOST_SETS_OF_CONSTANTS = 16

Arranged = tuple[StrideSpecialisation, ...]  # for each leaf that is used, in order


class Specialisation:
    def __init__(self, translation: Translation, precision: str) -> None:
        self.translation, self.precision = translation, precision
        self.proved = Variant(translation, precision, proved=True)
        accesses = [each for each in walk(self.proved.function.body) if isinstance(each, ir.Access)]
        self.reads = self._leaves(
            {each.buffer for each in accesses if not isinstance(each, ir.Store)}
        )
        self.writes = self._leaves(
            {each.buffer for each in accesses if not isinstance(each, ir.Load)}
        )
        self.used = sorted(self.reads | self.writes)
        self.race_check = race_check(self.proved.function, lambda: self.proved.accesses)
        self.local_bytes = scratch_bytes(self.proved.function.body, "local")
        self.private_bytes = scratch_bytes(self.proved.function.body, "private")
        self.records: dict[tuple[Device, int], Any] = {}  # the dispatcher's
        self._programs: dict[tuple[Variant, Target, Arranged, Sample, Schedule], Program] = {}
        self.loaded: dict[tuple[Device, ir.Function], Executable] = {}
        for position, text in self.translation.warnings.items():
            assert position is not None
            warnings.warn_explicit(
                f"{text}\n{excerpt(position)}", KernelWarning, position.filename, position.line
            )

    @cached_property
    def general(self) -> Variant:
        return Variant(self.translation, self.precision, proved=False)

    @cached_property
    def float64_statements(self) -> list[ir.Statement]:
        return [each for each in walk(self.proved.function.body) if _has_float64(each)]

    @property
    def uses_float64(self) -> bool:
        buffers = self.translation.buffers.values()
        return bool(self.float64_statements) or any(each.type == FLOAT64 for each in buffers)

    @cached_property
    def wide_atomic(self) -> str | None:
        """The name of an array of 64-bit numbers that it updates atomically, if there is one."""
        atomics = (each for each in walk(self.proved.function.body) if isinstance(each, ir.Atomic))
        wide = (
            each
            for each in atomics
            if each.buffer.type.bits == 64
            and each.buffer not in self.translation.directives.counters
        )
        return next((each.buffer.name for each in wide), None)

    def suits(self, sizes: Mapping[str, Any]) -> bool:
        has_lengths = self.translation.fixed.items() <= sizes.items()
        return has_lengths and all(capture.holds() for capture in self.translation.captures)

    def variant_for(self, sizes: Mapping[str, Any]) -> Variant:
        return self.proved if hold(self.proved.conditions, sizes) else self.general

    def programs(
        self, variant: Variant, target: Target, arrangements: Arranged, sizes: Mapping[str, Any]
    ) -> Iterator[Program]:
        """The fastest first. The last has no conditions."""
        if variant is self.proved:
            schedule = variant.schedule_for(target, sizes)
            for sample in MODEST, LARGE:
                yield self._program(variant, target, arrangements, sample, schedule)
        yield self._program(self.general, target, arrangements, LARGE, Schedule())

    def _program(
        self,
        variant: Variant,
        target: Target,
        arrangements: Arranged,
        sample: Sample,
        schedule: Schedule,
    ) -> Program:
        key = (variant, target, arrangements, sample, schedule)
        if key not in self._programs:
            buffers = [self.translation.buffers[leaf] for leaf in self.used]
            with compiling:
                self._programs[key] = self._programs.get(key) or variant.lower(
                    target, dict(zip(buffers, arrangements, strict=True)), sample, schedule
                )
        return self._programs[key]

    def executable(self, device: Device, program: Program) -> Executable:
        key = (device, program.function)
        if key not in self.loaded:
            with compiling:
                self.loaded[key] = state_of(device).load(program)
        return self.loaded[key]

    def _leaves(self, buffers: set[ir.Buffer]) -> frozenset[int]:
        return frozenset(
            leaf for leaf, buffer in self.translation.buffers.items() if buffer in buffers
        )


def _has_float64(statement: ir.Statement) -> bool:
    """Narrowing a Python float that was passed in, as for `0.4 * x`, does not count."""
    if isinstance(statement, ir.Assign) and statement.operation == "copy":
        return False
    atoms = [each for each in operands(statement) if not isinstance(each, ir.Input)]
    return any(each and each.type == FLOAT64 for each in (*atoms, target(statement)))


class Definition:
    """A kernel's function and options, and the specialisations made of it so far."""

    def __init__(
        self,
        function: FunctionType,
        group: Shape | None,
        precision: str,
        checked: bool,
        appending: str = RESERVE,
        chunk: int = 1,
    ) -> None:
        self._appending = (appending, chunk)
        self.function, self.group = function, group
        self.precision, self.checked = precision, checked
        self._parameters, self._read_from = self._signature(), self._declaration()
        self._made: dict[Signature, list[Specialisation]] = {}

    @property
    def parameters(self) -> inspect.Signature:
        """As they are now. A notebook that reloads a module changes its functions in place."""
        old, new = self._read_from, self._declaration()
        if len(old) != len(new) or any(map(operator.is_not, old, new)):
            self._parameters, self._read_from = self._signature(), new
        return self._parameters

    @property
    def is_positional(self) -> bool:
        """Whether a call by position alone gives exactly one value for each parameter."""
        code = self.function.__code__
        return not (code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS)

    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    def _declaration(self) -> tuple[object, ...]:
        """All the objects that the parameters are read from."""
        function, keywords = self.function, self.function.__kwdefaults__ or {}
        return function.__code__, function.__defaults__, *keywords, *keywords.values()

    def specialise(
        self, arguments: Arguments, rank: int, *, float64: bool = True
    ) -> Specialisation:
        signature = Signature(
            arguments.types,
            rank,
            self.precision,
            self.checked,
            float64,
            self.group,
            *self._appending,
        )
        sizes = arguments.sizes
        if found := self._find(signature, sizes):
            return found
        with compiling:
            found = self._find(signature, sizes) or Specialisation(
                translate(self.function, signature, sizes), self.precision
            )
            older = [each for each in self._made.pop(signature, []) if each is not found]
            self._made[signature] = [found, *older][:_MOST_SETS_OF_CONSTANTS]
            if len(self._made) > _MOST_SIGNATURES:
                del self._made[next(iter(self._made))]
        return found

    def _find(self, signature: Signature, sizes: Mapping[str, Any]) -> Specialisation | None:
        return next((each for each in self._made.get(signature, ()) if each.suits(sizes)), None)
