"""A kernel's definition, and its specialisations: what it is compiled to for each signature."""

import contextlib
import inspect
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from hetero.backends import cache as disk
from hetero.backends.interface import Compiler, Executable, Shape
from hetero.backends.locks import compiling
from hetero.caching import cached_property
from hetero.compiler import settings
from hetero.compiler.analysis.integers.assumptions import HUGE, LARGE, MODEST, Sample
from hetero.compiler.analysis.races import race_check
from hetero.compiler.analysis.suspicions import suspicions_of
from hetero.compiler.frontend.captures import Capture, Rebindings, is_library
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.ir.types import FLOAT64
from hetero.compiler.ir.walk import is_global_write, scratch_bytes, target, walk
from hetero.compiler.kernel_ir import KernelIR, SizeTest
from hetero.compiler.program import Program
from hetero.compiler.schedule import Schedule
from hetero.compiler.scheduling.launches import LaunchHeuristics
from hetero.compiler.signature import RESERVE, Signature
from hetero.compiler.strides import StrideSpecialisation
from hetero.compiler.target import Target
from hetero.compiler.variant import GENERAL, PROVED, UNGUARDED, Variant, hold, prepare
from hetero.language.errors import CompileError, KernelWarning
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.timing import timed_compile
from hetero.runtime.jit import entries
from hetero.runtime.jit.fingerprints import (
    Fingerprint,
    IndescribableError,
    ReadPath,
    compiler_settings,
)
from hetero.runtime.jit.sources import KernelSource, PythonFunction

_MOST_SIGNATURES = 256
_MOST_VARIANTS = 4  # with conditions
_MOST_SETS_OF_CONSTANTS = 16
_MOST_LOOP_ANSWERS = 4096
_MOST_RECIPES = 64  # for one kernel and signature; each helper that it is given may need another

Strides = tuple[StrideSpecialisation, ...]  # for each array that the kernel uses, in order
Result = TypeVar("Result")


class Specialisation:
    """A kernel compiled for one signature, with the values of the constants that it read then.

    It has the facts that every launch asks for, and makes a program for each device and layout of
    arrays when that is first needed. Arrays are known by their leaf: their number among the
    flattened arguments.
    """

    def __init__(self, kernel_ir: KernelIR, precision: str) -> None:
        self.kernel_ir = prepare(kernel_ir, precision)
        self.precision = precision
        self.proved = Variant(self.kernel_ir, precision, PROVED)
        self.variants = self.proved.with_unguarded()  # those with conditions, the fastest first
        self.key: str | None = None  # of its entry in the disk cache, if it has one
        body, buffers = self.proved.function.body, kernel_ir.buffers
        accesses = [each for each in walk(body) if isinstance(each, ir.Access)]
        self.reads = self._leaves({one.buffer for one in accesses if not isinstance(one, ir.Store)})
        self.writes = self._leaves({one.buffer for one in accesses if not isinstance(one, ir.Load)})
        self.used = sorted(self.reads | self.writes)
        self.race_check = race_check(self.proved.function, lambda: self.proved.accesses)
        self.suspicions = suspicions_of(self.proved.function, lambda: self.proved.accesses)
        self.signature: Signature | None = None  # that of its source, less the arguments
        self.local_bytes = scratch_bytes(body, "local")
        self.private_bytes = scratch_bytes(body, "private")
        loops = [each for each in walk(body) if isinstance(each, ir.For)]
        free = (each for each in loops if precision == "fast" or each.may_reorder)
        self.may_reorder_sums = any(each.type.is_float for loop in free for each in loop.carried)
        self._may_lift = not kernel_ir.directives.counters and any(
            map(is_global_write, (each for loop in loops for each in walk(loop.body)))
        )
        self._lifted: dict[str, list[Variant]] = {}  # by the kind of variant that they come from
        has_float64_array = any(each.type == FLOAT64 for each in buffers.values())
        self.uses_float64 = has_float64_array or any(map(_has_float64, walk(body)))
        # The name of an array of 64-bit numbers that it updates atomically, if there is one.
        updated = (each.buffer for each in accesses if isinstance(each, ir.Atomic))
        wide = (each for each in updated if each.type.bits == 64)
        counters = kernel_ir.directives.counters
        self.wide_atomic = next((each.name for each in wide if each not in counters), None)
        self.records: dict[tuple[Device, int], Any] = {}  # times that the dispatcher has measured
        self.loaded: dict[tuple[Device, ir.Function], Executable] = {}
        self.derived: Any = None  # its adjoints, once a tape has recorded it
        self._heuristics: dict[tuple[str, Target], LaunchHeuristics] = {}
        self._loop_schedules: dict[tuple[object, ...], object] = {}
        self._programs: dict[tuple[Variant, Target, Strides, Sample, Schedule], Program] = {}

    @cached_property
    def general(self) -> Variant:
        return Variant(self.kernel_ir, self.precision, GENERAL)

    @cached_property
    def float64_statements(self) -> list[ir.Statement]:
        return [each for each in walk(self.proved.function.body) if _has_float64(each)]

    def completed(self, arguments: Arguments) -> Arguments | None:
        """The arguments followed by those that it has captured, or None if it does not suit them.

        It suits them while the lengths and the Python values that were compiled in are the same.
        """
        is_same = all(capture.holds() for capture in self.kernel_ir.captures)
        return self.with_captured(arguments) if is_same else None

    def with_captured(self, arguments: Arguments) -> Arguments | None:
        """The same, without a look at the constants."""
        for capture in self.kernel_ir.captured_arguments:
            try:
                arguments = arguments.extended(capture.label, capture.read())
            except (TypeError, ValueError, CompileError):  # compiling again explains it
                return None
            if arguments.types[-1] != capture.value:
                return None
        sizes = arguments.sizes
        is_same = all(test.answer(sizes) == answer for test, answer in self.kernel_ir.answers)
        return arguments if is_same and self.kernel_ir.fixed.items() <= sizes.items() else None

    def variant_for(self, sizes: Mapping[str, Any]) -> Variant:
        suited = (each for each in self.variants if hold(each.conditions, sizes))
        if found := next(suited, None):
            return found
        if len(self.variants) >= _MOST_VARIANTS or not self.proved.is_large(sizes):
            return self.general
        with compiling:
            self.variants.append(fitted := self.proved.fitted(sizes))
        return fitted

    def lifted(self, variant: Variant, sizes: Mapping[str, Any]) -> tuple[Variant, dict[str, int]]:
        """The variant in which a launch's loops are best lifted, and the inputs of its new axes."""
        best, inputs = (variant, dict[str, int]()), dict[str, int]()
        if not (self._may_lift and variant.kind in (PROVED, UNGUARDED) and variant.is_large(sizes)):
            return best
        if variant.kind not in self._lifted:
            name = ("lifted", variant.kind)
            self._lifted[variant.kind] = self.cached(name, variant.with_lifted_loops)
        for each in self._lifted[variant.kind]:
            inputs = inputs | {key: e.at(sizes) for key, e in each.lifted[-1].inputs.items()}
            if hold(each.conditions, whole := {**sizes, **inputs}) and each.pays(variant, whole):
                best = each, inputs
        return best

    def programs(
        self, variant: Variant, compiler: Compiler, strides: Strides, sizes: Mapping[str, Any]
    ) -> Iterator[Program]:
        """The programs that might run a launch, the fastest first."""
        if variant.is_proved:
            schedule = self._schedule(variant, compiler.target, sizes)
            # HUGE has 64-bit addresses. Only a loop schedule gains enough from it to compile it.
            for sample in MODEST, LARGE, *[HUGE] * (schedule.loops is not None):
                yield self._program(variant, compiler, strides, sample, schedule)
        if not variant.lifted:  # this one suits any launch
            yield self._program(self.general, compiler, strides, LARGE, Schedule())

    def loop_schedule(self, target: Target, sizes: Mapping[str, Any]) -> object:
        """A resizing stub asks this at each launch, so the answers are kept."""
        if (key := (target, *sizes.values())) not in self._loop_schedules:
            variant, inputs = self.lifted(self.variant_for(sizes), sizes)
            schedule = variant.is_proved and self._schedule(variant, target, {**sizes, **inputs})
            if len(self._loop_schedules) >= _MOST_LOOP_ANSWERS:
                self._loop_schedules = {}
            self._loop_schedules[key] = answer = schedule and (variant.lifted, schedule.loops)
            return answer
        return self._loop_schedules.get(key)

    def executable(self, device: Device, program: Program) -> Executable:
        key = (device, program.function)
        if key not in self.loaded:
            with compiling:
                self.loaded[key] = state_of(device).load(program)
        return self.loaded[key]

    def warn(self) -> None:
        """Give the front end's warnings. A kernel from the disk cache gives them too."""
        _warn(self.kernel_ir.warnings)

    def warn_of_races(self, sizes: Mapping[str, Any]) -> None:
        """Call this for a launch of several work-items. Only the first is looked at."""
        suspicions, self.suspicions = self.suspicions, None
        if suspicions:
            _warn(suspicions.warnings(sizes))

    def _schedule(self, variant: Variant, target: Target, sizes: Mapping[str, Any]) -> Schedule:
        if not variant.is_large(sizes):
            return Schedule()
        if (key := (variant.kind, target)) not in self._heuristics:
            self._heuristics[key] = self.cached(key, lambda: variant.heuristics(target))
        return self._heuristics[key].schedule(sizes)

    def _program(
        self,
        variant: Variant,
        compiler: Compiler,
        strides: Strides,
        sample: Sample,
        schedule: Schedule,
    ) -> Program:
        def lower() -> Program:
            buffers = (variant.kernel_ir.buffers[leaf] for leaf in self.used)
            known = dict(zip(buffers, strides, strict=True))
            program = variant.lower(compiler.target, known, sample, schedule)
            compiler.source(program)  # the program keeps this, so its entry will have it too
            return program

        key = (variant, compiler.target, strides, sample, schedule)
        if key not in self._programs:
            lengths = [(length.key, value) for length, value in schedule.fixed_lengths]
            choices = (
                schedule._replace(fixed_lengths=()),
                lengths,
                (MODEST, LARGE, HUGE).index(sample),
            )
            name = (variant.kind, compiler.target, strides, choices)
            with compiling:
                self._programs[key] = self._programs.get(key) or self.cached(name, lower)
        return self._programs[key]

    def cached(self, name: object, build: Callable[[], Result]) -> Result:
        """A result from the disk cache, or from `build`. `name` says which result is meant."""
        with compiling, timed_compile(self.kernel_ir.function.name):
            if self.key is None or settings.is_set(settings.DUMP):
                return build()
            key, shared = disk.key(self.key, compiler_settings(), name), self._shared()
            result: Result | None = entries.load(key, shared)
            if result is None:
                entries.save(key, result := build(), shared)
            return result

    def _shared(self) -> entries.Shared:
        """The inputs and buffers that must be the same objects in all of its programs."""
        axes, buffers = self.proved.function.axes, self.kernel_ir.buffers.values()
        lengths = [each for axis in axes for each in (axis.origin, axis.extent, axis.size)]
        lengths += [each for one in buffers for each in one.shape if isinstance(each, ir.Input)]
        named: list[ir.Input | ir.Buffer] = [*lengths, *ir.RUNTIME_INPUTS]
        return {each.key: each for each in named}

    def _leaves(self, buffers: set[ir.Buffer]) -> frozenset[int]:
        return frozenset(leaf for leaf, one in self.kernel_ir.buffers.items() if one in buffers)


def _warn(texts: Mapping[ir.Position | None, str]) -> None:
    for position, text in texts.items():
        assert position is not None
        warnings.warn_explicit(
            f"{text}\n{excerpt(position)}", KernelWarning, position.filename, position.line
        )


def _has_float64(statement: ir.Statement) -> bool:
    """Whether it computes in float64. Narrowing a Python float argument to float32 does not."""
    if isinstance(statement, ir.Assign) and statement.operation == "copy":
        return False
    atoms = [each for each in operands(statement) if not isinstance(each, ir.Input)]
    return any(each and each.type == FLOAT64 for each in (*atoms, target(statement)))


class Definition:
    """A kernel's source and options, and the specialisations made of it so far."""

    def __init__(
        self,
        source: KernelSource | FunctionType,
        group: Shape | None,
        precision: str,
        checked: bool,
        appending: str = RESERVE,
        chunk: int = 1,
    ) -> None:
        self.source = source if isinstance(source, KernelSource) else PythonFunction(source)
        self.function: FunctionType = self.source.function
        self.group = group
        self.precision, self.checked = precision, checked
        self._appending = (appending, chunk)
        self.rebindings = Rebindings()
        self._made: dict[Signature, list[Specialisation]] = {}

    @property
    def parameters(self) -> inspect.Signature:
        return self.source.parameters

    @property
    def is_positional(self) -> bool:
        return self.source.is_positional

    @property
    def is_users(self) -> bool:
        """Whether the kernel is not one of hetero's own."""
        return not is_library(str(self.function.__module__))

    def specialise(
        self, arguments: Arguments, rank: int, *, float64: bool = True
    ) -> tuple[Specialisation, Arguments]:
        """Look for it in memory, then in the disk cache, and compile it only if neither has it.

        The arguments come back with those added that the kernel has captured.
        """
        options = (self.precision, self.checked, float64, self.group, *self._appending)
        signature = Signature(arguments.types, rank, *options)
        if found := self._find(signature, arguments):
            return found
        if self.is_users:
            # It may have captured one, and they cannot be computed while `compiling` is held.
            deferred.finish(scope.pending)
        with compiling:
            found = self._find(signature, arguments)
            while not found:  # again only if another thread has just rebound a captured array
                with timed_compile(self.source.name):
                    made = self._compile(signature, arguments)
                made.warn()
                older = self._made.pop(signature, [])
                self._made[signature] = [made, *older][:_MOST_SETS_OF_CONSTANTS]
                if len(self._made) > _MOST_SIGNATURES:
                    del self._made[next(iter(self._made))]
                found = (made, whole) if (whole := made.with_captured(arguments)) else None
        return found

    def _find(
        self, signature: Signature, arguments: Arguments
    ) -> tuple[Specialisation, Arguments] | None:
        for each in self._made.get(signature, ()):
            if completed := each.completed(arguments):
                return each, completed
        return None

    def _compile(self, signature: Signature, arguments: Arguments) -> Specialisation:
        """A captured number that keeps causing compiles is made an argument, if it can be one."""
        for last in self._made.get(signature, [])[:1]:
            self.rebindings.note(last.kernel_ir.captures)
        if changing := self.rebindings.changing:
            with contextlib.suppress(CompileError):
                return _load_or_compile(
                    self.source, signature._replace(changing=changing), arguments
                )
        made = _load_or_compile(self.source, signature, arguments)
        self.rebindings.keep_constant(changing)
        return made


class _Recipe(NamedTuple):
    """What one compilation looked at, so that another process can look at the same things."""

    paths: list[ReadPath]
    fixed: list[str]  # the keys of the lengths that it compiled in
    tests: list[SizeTest]  # what else it asked about the lengths

    def key(self, fingerprint: Fingerprint, sizes: Mapping[str, Any]) -> str:
        if not {*self.fixed, *(each.key for each in self.tests)} <= sizes.keys():
            raise IndescribableError  # a captured argument has other leaves now
        lengths = [(key, sizes[key]) for key in self.fixed]
        return fingerprint.key(lengths, [(each, each.answer(sizes)) for each in self.tests])


def _load_or_compile(
    source: KernelSource, signature: Signature, arguments: Arguments
) -> Specialisation:
    """The disk cache is asked in two steps, since only compiling shows what a kernel reads.

    The kernel's code and signature are the key of a list of recipes from earlier compilations.
    The values that a recipe finds now complete the key of a specialisation.
    """

    def compiled() -> Specialisation:
        # The front end leaves cycles, which must not keep the arrays alive until a collection.
        kernel_ir = source.build(signature, weakref.proxy(arguments))
        made = Specialisation(kernel_ir, signature.precision)
        made.signature = signature._replace(arguments=())  # their types may not pickle
        return made

    start, recipes_key = partial(Fingerprint, source.identity, signature), None
    with contextlib.suppress(IndescribableError):
        recipes_key = start().key()
    if recipes_key is None or settings.is_set(settings.DUMP):
        return compiled()
    recipes: list[_Recipe] = entries.load(recipes_key, {}) or []
    for recipe in recipes:
        with contextlib.suppress(IndescribableError):
            fingerprint = start()
            reads, whole = _followed(fingerprint, recipe.paths, arguments)
            key = recipe.key(fingerprint, whole.sizes)
            found: Specialisation | None = entries.load(key, dict(enumerate(reads)))
            if found:
                return found
    made = compiled()
    with contextlib.suppress(IndescribableError):
        fingerprint, kernel_ir = start(), made.kernel_ir
        paths = list(map(fingerprint.record, kernel_ir.reads))
        recipe = _Recipe(paths, list(kernel_ir.fixed), [test for test, _ in kernel_ir.answers])
        if not (completed := made.with_captured(arguments)):
            raise IndescribableError
        made.key = recipe.key(fingerprint, completed.sizes)
        entries.save(made.key, made, dict(enumerate(kernel_ir.reads)))
        if recipe not in recipes:
            entries.save(recipes_key, [recipe, *recipes][:_MOST_RECIPES], {})
    return made


def _followed(
    fingerprint: Fingerprint, paths: list[ReadPath], arguments: Arguments
) -> tuple[list[Capture], Arguments]:
    """Make the reads of an earlier compilation, and add the arguments among them."""
    reads = []
    for path in paths:
        capture = fingerprint.follow(path)
        if capture.is_argument:
            try:
                arguments = arguments.extended(capture.label, capture.value)
            except (TypeError, ValueError, CompileError):
                raise IndescribableError from None
            capture = capture._replace(value=arguments.types[-1])
        fingerprint.record(capture)
        reads.append(capture)
    return reads, arguments
