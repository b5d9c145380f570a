"""The schedule for a CPU kernel that scatters atomic updates over large arrays.

`passes/workgroup/scattering.py` explains the three ways in which a launch of it can run.
"""

from typing import NamedTuple

from hetero.compiler.analysis.accumulators import find_accumulators
from hetero.compiler.analysis.affine import Affine
from hetero.compiler.analysis.cost import weight
from hetero.compiler.analysis.integers.symbolic import Formula, formula, greatest, symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.ir.walk import contains, walk
from hetero.compiler.schedule import Sizes
from hetero.rounding import divided_up, power_of_two_within

ATOMICALLY, ALONE, IN_COPIES = range(3)
# The place of the way in `ir.WATCH`. The locks follow it, each in a cache line of its own.
WAY_WORD, LOCK_WORDS, LOCK_COUNT = 32, 8, 32

# This key of the sizes says that another process may update the same memory, with its own atomics.
WRITES_SHARED_MEMORY = "writes_shared_memory"

LARGEST_COPY = 2**24  # bytes, for one thread
_ALL_COPIES = 2**29  # bytes, for all threads
_SMALLEST_TARGET = 2**13  # bytes; `privatise_atomics` serves a smaller array as well
_GUESSED_ROUNDS = 16
_GAIN_OF_LANES = 8

# Rough times in nanoseconds, of which only the ratios matter.
_OPERATION, _PLAIN_UPDATE, _ATOMIC, _COPIED_BYTE, _WAKING = 0.1, 1.0, 7.0, 0.2, 3000


class Scattering(NamedTuple):
    arrays: tuple[str, ...]  # the keys of the accumulators
    nbytes: int  # a power of two that holds them all, or else twice `LARGEST_COPY`
    operations: int  # of the kernel, for each update
    is_random: bool  # Neighbouring work-items update elements that are far apart.
    has_rows: bool  # They update neighbouring elements, so SIMD lanes can do several at once.

    @property
    def has_copies(self) -> bool:
        return self.nbytes <= LARGEST_COPY

    def quickest_way(self, operations: int, threads: int) -> int:
        """Choose the way for a launch that does this many operations in all."""
        updates, work = operations / self.operations, operations * _OPERATION
        plain = work + updates * _PLAIN_UPDATE * (1 if self.has_copies else 3)
        plain /= _GAIN_OF_LANES if self.has_rows else 1
        times = {ALONE: plain, ATOMICALLY: (work + updates * _ATOMIC) / threads + _WAKING}
        if self.has_copies and self.nbytes * threads <= _ALL_COPIES:
            times[IN_COPIES] = plain / threads + self.nbytes * _COPIED_BYTE + _WAKING
        return min(times, key=times.__getitem__)

    def fewest_items(self, operations: int) -> int:
        """How many work-items of so many operations it takes to make a copy's cost negligible."""
        return divided_up(self.nbytes * 8 * self.operations, operations)

    def __str__(self) -> str:
        copies = ", or each thread updates a copy" * self.has_copies
        return f"one thread makes plain updates in place of atomics{copies}, if that is quicker"


class ScatterSurvey:
    """What is known about a kernel's scattered atomics before any launch."""

    def __init__(self, function: ir.Function) -> None:
        affine, last = Affine(function.body, function.axes), function.axes[-1].id
        # Other launches may have to wait for this one, so it must not have a loop without an end.
        accumulators = {} if contains(function.body, ir.Loop) else find_accumulators(function.body)
        atomics = [
            each
            for each in walk(function.body)
            if isinstance(each, ir.Atomic) and each.buffer in accumulators
            if any(affine.steps(each)) and not each.buffer.blocks
        ]
        buffers = dict.fromkeys(each.buffer for each in atomics)
        self._arrays = tuple(each.key for each in buffers)
        self._nbytes = sum((span_of(each) * (each.type.bits // 8) for each in buffers), formula(0))
        self._is_random = any(
            index.get(last, 0) is None for each in atomics for index in affine.steps(each)
        )
        self._has_rows = not contains(function.body, ir.For) and all(
            [index.get(last, 0) for index in affine.steps(each)]
            == [0] * (len(each.indices) - 1) + [1]
            for each in atomics
        )
        self._operations, self._updates = _counts(function.body, set(atomics))

    def choice(self, sizes: Sizes) -> Scattering | None:
        if sizes.get(WRITES_SHARED_MEMORY):
            return None
        if not self._arrays or (nbytes := self._nbytes.at(sizes)) <= _SMALLEST_TARGET:
            return None
        nbytes = min(2 * power_of_two_within(nbytes - 1), 2 * LARGEST_COPY)
        operations = self._operations // self._updates
        return Scattering(self._arrays, nbytes, operations, self._is_random, self._has_rows)


def _counts(body: ir.Body, atomics: set[ir.Atomic]) -> tuple[int, int]:
    """Guess how many operations a body does, and how many of these atomics."""
    operations, updates = sum(map(weight, body)), len(atomics.intersection(body))
    for statement in body:
        rounds = _GUESSED_ROUNDS if isinstance(statement, ir.For) else 1
        for inner in bodies(statement):
            more_operations, more_updates = _counts(inner, atomics)
            operations += rounds * more_operations
            updates += rounds * more_updates
    return operations, updates


def span_of(buffer: ir.Buffer) -> Formula:
    """The number of elements from an array's lowest address to its highest, both included."""
    span = formula(1)
    for length, stride in zip(buffer.shape, buffer.strides, strict=True):
        span += (as_formula(length) - 1) * greatest(as_formula(stride), -as_formula(stride))
    return span


def as_formula(atom: ir.Atom) -> Formula:
    return symbol(atom) if isinstance(atom, ir.Input) else formula(int(getattr(atom, "value", 0)))
