"""The rules of a launch. Each is stated here once, and nowhere else.

A *requirement* is something that every launch must satisfy. `Launch` tests each requirement, and
raises its error. An *assumption* is something that was true when hetero chose how to run a launch,
and that must still be true if those choices are to be used again.

A rule's test is a Python expression, so the names in it say what the rule depends on. A stub gets
a guard for every rule that mentions a name whose value may change between its calls. For example,
`size_0 % 64 == 0` is copied into a resizing stub, but not into a stub for one shape. To add a rule,
write one function here with `@requirement` or `@assumption` above it. A test may use these names:

    size_0, extent_0       the launch's length on axis 0
    count, operations      the number of work-items, and a guess at the operations in each
    scalar_2               the number that is leaf 2 of the arguments
    array_1, shape_1_0     the array that is leaf 1, and its length on axis 0
    flags_1                the flags of that array, if it is on the host
    distance_0_1           the bytes from the address of array 0 to that of array 1
    start_0_1, stop_0_1    the range of distances at which the bounds of those arrays meet
"""

import ctypes
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from types import CodeType, MappingProxyType
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.frontend.captures import MISSING, Capture
from hetero.compiler.ir.nodes import LONGEST_AXIS
from hetero.compiler.program import Program
from hetero.compiler.scheduling.scatters import Scattering
from hetero.compiler.signature import input_key
from hetero.language.errors import NUMBA_HINT
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import AnyArray, Arguments
from hetero.runtime.arguments.overlaps import (
    Overlap,
    check_writable,
    may_be_in_other_processes,
    may_share,
    overlaps_itself,
)
from hetero.runtime.jit.specialisations import Definition, Specialisation
from hetero.runtime.memory.storage import Region, outline_of

# The work may grow or shrink by this factor before the threads and the device are chosen again.
_DRIFT = 4

# `os.environ` passes every change on to the C library, which answers six times as quickly.
_getenv = ctypes.PyDLL(None if os.name == "posix" else "ucrtbase")["getenv"]
_getenv.restype = ctypes.c_char_p


class Rule(NamedTuple):
    """A condition on a launch. It holds if `test` is true, or else if `slow_test` is."""

    test: str
    values: Mapping[str, Any] = MappingProxyType({})  # for the names that `Launch.sizes` lacks
    refuse: Callable[[], object] | None = None  # raises the error of a requirement
    # This may depend only on the arrays' shapes and strides, and on the names in `test`.
    slow_test: str = ""
    is_volatile: bool = False  # it reads something outside the launch, so a stub always tests it

    def evaluate(self, expression: str, sizes: Mapping[str, Any]) -> Any:
        return eval(_compiled(expression), {**self.values}, sizes)

    def holds(self, sizes: Mapping[str, Any]) -> bool:
        either = f"{self.test} or {self.slow_test}" if self.slow_test else self.test
        return bool(self.evaluate(either, sizes))


class LaunchFacts(Protocol):
    """The attributes of a `Launch` that the rules read."""

    definition: Definition
    specialisation: Specialisation
    arguments: Arguments
    shape: Shape
    sizes: dict[str, Any]
    count: int
    overlaps: list[Overlap]

    @property
    def name(self) -> str: ...


class Choices(NamedTuple):
    """What a stub keeps from the launch that it was made for."""

    program: Program | None  # None for a launch with lists, which chooses its programs each time
    is_dispatched: bool  # hetero chose the device, unless HETERO_DEVICE named it
    keeps_threads: bool  # the number of threads is not chosen again for each launch
    operations: int  # the guess for one work-item, on which those choices rest
    inputs: Mapping[str, Any]  # the launch's sizes, with its arrays' strides on the device


Requirement = Callable[[LaunchFacts], Iterable[Rule]]
Assumption = Callable[[LaunchFacts, Choices], Iterable[Rule]]

REQUIREMENTS: list[Requirement] = []  # in the order in which their errors are raised
ASSUMPTIONS: list[Assumption] = []


def requirement(rules: Requirement) -> Requirement:
    REQUIREMENTS.append(rules)
    return rules


def assumption(rules: Assumption) -> Assumption:
    ASSUMPTIONS.append(rules)
    return rules


def check(launch: LaunchFacts, requirements: Iterable[Requirement] = REQUIREMENTS) -> None:
    """Raise the error of the first requirement that the launch does not meet."""
    for rules in requirements:
        for rule in rules(launch):
            if rule.refuse and not rule.holds(launch.sizes):
                rule.refuse()


def rules_for_stub(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    for assumed in ASSUMPTIONS:
        yield from assumed(launch, choices)
    for required in REQUIREMENTS:
        yield from required(launch)


def snapshots_of(launch: LaunchFacts) -> set[int]:
    """The leaves of the arrays to copy first, so that they are read as they were at the start."""
    return {leaf for leaf, rule in _read_in_place(launch) if not rule.holds(launch.sizes)}


# --- requirements


@requirement
def rank_matches_group(launch: LaunchFacts) -> Iterator[Rule]:
    if group := launch.definition.group:
        refuse = _refusal(
            f"`{launch.name}` has group={group}, so its launch needs {len(group)} axes, "
            f"not {launch.shape}."
        )
        yield Rule(f"rank == {len(group)}", {"rank": len(launch.shape)}, refuse)


@requirement
def _groups_are_whole(launch: LaunchFacts) -> Iterator[Rule]:
    if group := launch.specialisation.proved.function.group:
        refuse = _refusal(
            f"the groups of `{launch.name}` work together, so its shape {launch.shape} must be a "
            f"multiple of group={group}. Launch with ht.round_up(shape, group), and put an "
            "`if` round the accesses that would be out of range."
        )
        for size, side in zip(_sizes(launch), group, strict=False):
            yield Rule(f"{size} % {side} == 0", refuse=refuse)


@requirement
def _has_no_race(launch: LaunchFacts) -> Iterator[Rule]:
    """`a[i * step] += 1` is a race if `step` is 0, and `a[0] += 1` is one for two work-items."""
    if launch.count and (races := launch.specialisation.race_check):
        keys = [*races.inputs, *(_sizes(launch) or [input_key("size", 0)])]
        sizes = ", ".join(f"{key!r}: {key}" for key in keys)
        refuse = partial(races.check, launch.sizes)
        yield Rule(f"not race({{{sizes}}})", {"race": races.race}, refuse)


@requirement
def _long_axes_are_asked_for(launch: LaunchFacts) -> Iterator[Rule]:
    for axis, length in enumerate(launch.shape):
        if axis not in launch.specialisation.kernel_ir.axes_asked:
            refuse = _refusal(
                f"`{launch.name}` is launched with shape {launch.shape}, but never asks for its id "
                f"on axis {axis}, so {length} work-items would do the same work. {NUMBA_HINT}"
            )
            yield Rule(f"{input_key('size', axis)} <= 1", refuse=refuse)


@requirement
def _written_arrays_are_writable(launch: LaunchFacts) -> Iterator[Rule]:
    """They must not be read-only, and their elements must not overlap each other."""
    for leaf in launch.specialisation.writes:
        array, name = launch.arguments.arrays[leaf], input_key("array", leaf)
        subject = f"`{launch.arguments.names[leaf]}`"
        refuse = partial(check_writable, array, subject, f"`{launch.name}`")
        is_dense = array.strides == (array.dtype.itemsize,)
        values = {name: array, "is_dense": is_dense, "overlaps_itself": overlaps_itself}
        if isinstance(array, Region):
            yield Rule(f"not {name}.storage.is_read_only", values, refuse)
        else:
            flags = input_key("flags", leaf)
            yield Rule(f"{flags}.writeable", {flags: array.flags}, refuse)
        yield Rule("is_dense", values, refuse, slow_test=f"not overlaps_itself({name})")


@requirement
def _written_arrays_share_nothing(launch: LaunchFacts) -> Iterator[Rule]:
    writes, names = launch.specialisation.writes, launch.arguments.names
    for overlap in launch.overlaps if launch.count else ():
        if overlap.first in writes and overlap.second in writes:
            refuse = _refusal(
                f"`{names[overlap.first]}` and `{names[overlap.second]}` share elements, and both "
                "are written. Pass separate arrays."
            )
            yield _are_apart(launch, overlap, _certainly_share, refuse)


# --- assumptions


@assumption
def _environment_names_same_device(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    if choices.is_dispatched:
        name = registry.VARIABLE.encode()
        values = {"getenv": _getenv, "name": name, "setting": _getenv(name)}
        yield Rule("getenv(name) == setting", values, is_volatile=True)


@assumption
def _captures_are_unchanged(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    """The globals, closure variables and helpers that were compiled in are the same objects."""
    for capture in launch.specialisation.kernel_ir.captures:
        now = _reading_of(capture)
        values = {"owner": capture.owner, "name": capture.name, "missing": MISSING}
        yield Rule(f"{now} is value", values | {"value": capture.read()}, is_volatile=True)


@assumption
def _lengths_suit_specialisation(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    """Lengths that were compiled in are the same, and no length is beyond the compiler's proofs."""
    for key, length in launch.specialisation.kernel_ir.fixed.items():
        yield Rule(f"{key} == {length}")
    for test, answer in launch.specialisation.kernel_ir.answers:
        yield Rule(str(test) if answer else f"not {test}")
    for leaf, array in launch.arguments.arrays.items():
        for key, stride in zip(lengths_of(leaf, array), array.strides, strict=True):
            if not stride:  # the size of memory limits any other length
                yield Rule(f"{key} <= {LONGEST_AXIS}")


@assumption
def _has_work_items(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    """A driver may refuse an empty launch, so it must never get one."""
    return (Rule(f"{size} > 0") for size in _sizes(launch))


@assumption
def _program_is_still_the_best(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    """A variant needs its conditions, and is kept only while each faster one misses some."""
    if choices.program:
        variant = launch.specialisation.variant_for(launch.sizes)
        if variant.is_proved:
            conditions = dict.fromkeys([*variant.conditions, *choices.program.conditions])
            yield from (Rule(f"{each} >= 0") for each in conditions)
        for faster in launch.specialisation.variants:
            if faster is variant:
                break
            yield Rule(" or ".join(f"{each} < 0" for each in faster.conditions))


@assumption
def _work_has_not_drifted(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    """More work may repay more specialised code. Less may suit fewer threads, or another device."""
    work = launch.count * choices.operations
    least = work // _DRIFT if choices.keeps_threads or choices.is_dispatched else 0
    values = {"count": launch.count, "operations": choices.operations}
    values |= {"least": least, "most": work * _DRIFT}
    yield Rule("least <= count * operations <= most", values)


@assumption
def _sums_keep_their_order(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    """Where the schedule decides the order of sums, equal launches need equal schedules."""
    program, specialisation = choices.program, launch.specialisation
    if program and specialisation.may_reorder_sums:
        strides = {key: each for key, each in choices.inputs.items() if key.startswith("stride")}
        sizes = launch.sizes | strides
        chosen = partial(specialisation.loop_schedule, program.target)
        bounds = set(specialisation.proved.operations.symbols())
        keys = [key for key in sizes if key.startswith(("extent", "shape")) or key in bounds]
        is_same = " and ".join(f"{key} == {sizes[key]}" for key in keys)
        now = "sizes | {" + ", ".join(f"{key!r}: {key}" for key in keys) + "}"
        values = {"chosen": chosen, "sizes": sizes, "before": chosen(sizes)}
        yield Rule(is_same, values, slow_test=f"chosen({now}) == before")


@assumption
def _plain_updates_are_safe(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    if choices.program and isinstance(choices.program.schedule.loops, Scattering):
        for leaf in launch.specialisation.writes:
            name = input_key("array", leaf)
            values = {name: launch.arguments.arrays[leaf], "is_shared": may_be_in_other_processes}
            yield Rule(f"not is_shared({name})", values)


@assumption
def _needs_no_snapshots(launch: LaunchFacts, choices: Choices) -> Iterator[Rule]:
    return (rule for _, rule in _read_in_place(launch))


# --- parts of rules


def _reading_of(capture: Capture) -> str:
    """An expression in `owner`, `name` and `missing` that reads a capture as quickly as may be."""
    if isinstance(capture.owner, dict | type):
        return f"owner{'.__dict__' * isinstance(capture.owner, type)}.get(name, missing)"
    is_plain = capture.name in ("__code__", "cell_contents")
    return f"owner.{capture.name}" if is_plain else "getattr(owner, name, missing)"


def _read_in_place(launch: LaunchFacts) -> Iterator[tuple[int, Rule]]:
    """For each array that is read beside a written one: its leaf, and when it needs no copy."""
    writes = launch.specialisation.writes
    for overlap in launch.overlaps if launch.count else ():
        read, written = sorted(overlap[:2], key=writes.__contains__)
        if read in writes:
            continue
        rule = _are_apart(launch, overlap, may_share)
        if not overlap.distance and _may_be_one_array(launch, read, written):
            array = launch.arguments.arrays[read]
            same = map("{} == {}".format, lengths_of(read, array), lengths_of(written, array))
            is_one = " and ".join([f"{input_key('distance', *overlap[:2])} == 0", *same])
            rule = rule._replace(test=f"{is_one} or {rule.test}")
        yield read, rule


def _may_be_one_array(launch: LaunchFacts, read: int, written: int) -> bool:
    """Whether one array may be passed for both leaves, as in `add[n](a, a, b)`."""
    one, other = launch.arguments.arrays[read], launch.arguments.arrays[written]
    if (one.dtype, one.shape, one.strides) != (other.dtype, other.shape, other.strides):
        return False
    buffers = launch.specialisation.kernel_ir.buffers
    accesses = launch.specialisation.variant_for(launch.sizes).accesses
    return accesses.may_share(buffers[read], buffers[written])


def _are_apart(
    launch: LaunchFacts,
    overlap: Overlap,
    share: Callable[[AnyArray, AnyArray], bool],
    refuse: Callable[[], object] | None = None,
) -> Rule:
    """The bounds of two arrays do not meet, or else `share` finds no element in both."""
    first, second, touching = overlap.first, overlap.second, overlap.touching
    distance, start, stop, one, other = _names_of_pair(first, second)
    values = {distance: overlap.distance, start: touching.start, stop: touching.stop}
    arrays = {one: launch.arguments.arrays[first], other: launch.arguments.arrays[second]}
    test, slow_test = f"not {start} <= {distance} < {stop}", f"not share({one}, {other})"
    return Rule(test, {"share": share, **values, **arrays}, refuse, slow_test)


@lru_cache(maxsize=1024)
def _names_of_pair(first: int, second: int) -> tuple[str, ...]:
    between = (input_key(role, first, second) for role in ("distance", "start", "stop"))
    return *between, input_key("array", first), input_key("array", second)


def _certainly_share(first: AnyArray, second: AnyArray) -> bool:
    return bool(np.shares_memory(outline_of(first), outline_of(second)))


def lengths_of(leaf: int, array: AnyArray) -> list[str]:
    """The names of an array's lengths."""
    return [input_key("shape", leaf, axis) for axis in range(len(array.shape))]


def _sizes(launch: LaunchFacts) -> list[str]:
    return [input_key("size", axis) for axis in range(len(launch.shape))]


def _refusal(message: str) -> Callable[[], NoReturn]:
    def refuse() -> NoReturn:
        raise ValueError(message)

    return refuse


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<hetero launch rule>", "eval")
