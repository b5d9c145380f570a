"""Chooses the parts of a schedule that depend on how a launch's scalars compare with its ids.

The code alone does not tell whether `n` is a length or a radius, or whether `(i + 1) % n` wraps
round once or many times. The sizes of a launch do.
"""

from collections import defaultdict
from collections.abc import Iterator

from hetero.compiler.analysis.integers.partitioning import WIDEST_EDGE
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.analysis.striding import grid_stride
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import COMPARISONS, OPERATIONS
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import definitions, walk
from hetero.compiler.schedule import Magnitudes, Sizes

SHORTEST_ROW, LONGEST_ROW = 16, 2**29
_EDGE_TESTS = COMPARISONS | {"minimum", "maximum", "mod"}
_LONGEST_LOOP = 8


def remainders(body: ir.Body) -> list[ir.Assign]:
    """The statements that `Schedule.single_wraps` counts through."""
    return [each for each in walk(body) if isinstance(each, ir.Assign) and each.operation == "mod"]


def wrap_margins(remainder: ir.Assign, ranges: Ranges) -> list[Formula]:
    """Unless one of these is negative, adding or subtracting the divisor once is enough."""
    value, divisor = map(ranges.formula, remainder.operands)
    gaps = (value + divisor, divisor * 2 - 1 - value, divisor - 1, -divisor + LONGEST_ROW)
    return [ranges.facts_at[remainder].interval(each).low for each in gaps]


def divisions_of(id: ir.Variable, body: ir.Body) -> Iterator[tuple[ir.Assign, ir.Atom]]:
    """Each `id // n` and `id % n`, with its `n`, if that is an input or a constant."""
    made = definitions(body)
    for each in made.values():
        if each.operation in ("floor_divide", "mod") and each.operands[0] is id:
            widening = made.get(divisor := each.operands[1])
            if widening and widening.operation == "convert":
                divisor = widening.operands[0]
            if isinstance(divisor, ir.Input | ir.Constant) and divisor.type.is_integer:
                yield each, divisor


def name_of(atom: ir.Atom) -> str | int:
    return atom.key if isinstance(atom, ir.Input) else int(getattr(atom, "value", 0))


class IndexHeuristics:
    """It goes into the disk cache, so it keeps only what it has learnt from the kernel's body."""

    def __init__(self, function: ir.Function, ranges: Ranges) -> None:
        body, ids = function.body, [axis.id for axis in function.axes]
        sources = _sources(body)
        self._bounds = list(dict.fromkeys(_loop_bounds(body, sources, ids)))
        loops = (each for each in walk(body) if isinstance(each, ir.For))
        self.has_windows = any(_is_window(each, sources, ids) for each in loops)
        tests = [
            sources[each.target]
            for each in walk(body)
            if isinstance(each, ir.Assign) and each.operation in _EDGE_TESTS
        ]
        # For each axis, the inputs and constants that its id is compared with.
        self._compared = [
            sorted({name_of(atom) for each in tests if id in each for atom in each}, key=str)
            for id in ids
        ]
        divisors = (name_of(each) for _, each in divisions_of(ids[0], body))
        self._divisors = list(dict.fromkeys(divisors)) if len(ids) == 1 else []
        self._wraps = dict(_possible_wraps(function, ranges))
        self.is_grid_stride = bool(grid_stride(function))

    def fixed_lengths(self, sizes: Sizes) -> tuple[tuple[ir.Input, int], ...]:
        values = ((each, int(sizes[each.key])) for each in self._bounds)
        return tuple((each, value) for each, value in values if 0 <= value <= _LONGEST_LOOP)

    def single_wraps(self, sizes: Sizes) -> tuple[int, ...]:
        wraps = self._wraps.items()
        return tuple(place for place, margins in wraps if all(e.at(sizes) >= 0 for e in margins))

    def row_length(self, axis: ir.Axis, sizes: Sizes) -> str | int:
        """The divisor by which a flat id is best cut into rows and columns, or 0."""
        extent = sizes[axis.extent.key]
        if sizes[axis.origin.key] or extent > LONGEST_ROW:
            return 0
        divisors = (e for e in self._divisors if SHORTEST_ROW <= value_of(e, sizes) < extent)
        return min(divisors, key=lambda each: value_of(each, sizes), default=0)

    def magnitudes(self, axis: int, row: int, sizes: Sizes) -> Magnitudes:
        """Sort what the innermost id is compared with by how it compares with a row's length."""
        values = {each: abs(value_of(each, sizes)) for each in self._compared[axis]}
        keys = [each for each in values if isinstance(each, str) and values[each] <= LONGEST_ROW]
        short = [each for each in keys if 4 * values[each] <= row]
        ends = (e for e in values if isinstance(e, int) and abs(values[e] - row) < WIDEST_EDGE)
        return Magnitudes(
            tuple(short),
            tuple(each for each in keys if each not in short and each.startswith("scalar")),
            max((values[each] for each in ends if values[each] > 2 * WIDEST_EDGE), default=0),
        )


def value_of(name: str | int, sizes: Sizes) -> int:
    return int(sizes[name]) if isinstance(name, str) else name


def _sources(body: ir.Body) -> dict[ir.Atom, set[ir.Atom]]:
    """The ids, counters, inputs and constants from which each index or test is computed."""
    sources: dict[ir.Atom, set[ir.Atom]] = defaultdict(set)
    for each in walk(body):
        if isinstance(each, ir.For) or (isinstance(each, ir.Assign) and _is_indexing(each)):
            found = sources[each.target]
            for atom in filter(lambda atom: atom.type.is_integer, operands(each)):
                found |= sources.get(atom) or {atom}
            if isinstance(each, ir.For):
                found.add(each.target)
    return sources


def _is_indexing(statement: ir.Assign) -> bool:
    operation = statement.operation
    is_arithmetic = OPERATIONS[operation].is_narrowable and not operation.startswith("bitwise")
    return (is_arithmetic or operation in ("copy", "right_shift")) and not (
        statement.target.type.is_float
    )


def _loop_bounds(
    body: ir.Body, sources: dict[ir.Atom, set[ir.Atom]], ids: list[ir.Variable]
) -> Iterator[ir.Input]:
    """The inputs that are worth compiling in if they are small, since they bound a loop.

    A scalar may change with every launch, so it counts only as a radius or the length of a row.
    """
    accesses = (each for each in walk(body) if isinstance(each, ir.Access))
    indices = [sources[index] for each in accesses for index in each.indices]
    for loop in (each for each in walk(body) if isinstance(each, ir.For)):
        bounds = sources[loop.target] - {loop.target}
        inputs = [each for each in bounds if not isinstance(each, ir.Constant)]
        is_offset = any(loop.target in each and not each.isdisjoint(ids) for each in indices)
        if len(inputs) == 1 or _is_window(loop, sources, ids):
            found = (each for each in inputs if isinstance(each, ir.Input))
            yield from sorted((each for each in found if each.rank or is_offset), key=name_of)
        elif isinstance(loop.stop, ir.Input) and loop.stop.rank:
            yield loop.stop


def _is_window(loop: ir.For, sources: dict[ir.Atom, set[ir.Atom]], ids: list[ir.Variable]) -> bool:
    """Whether both ends move with an id, as in `range(max(j - r, 0), min(j + r + 1, n))`."""
    return not any(sources[end].isdisjoint(ids) for end in (loop.start, loop.stop))


def _possible_wraps(function: ir.Function, proved: Ranges) -> Iterator[tuple[int, list[Formula]]]:
    found = remainders(function.body)
    ranges = Ranges(function, proved.assumptions.closed()) if found else proved
    for place, each in enumerate(found):
        if each in ranges.facts_at and each.target.type == INT64:
            value, divisor = map(ranges.formula, each.operands)
            is_short = 0 < (divisor.value or SHORTEST_ROW) < SHORTEST_ROW
            if divisor.is_fixed and not value.is_fixed and not is_short:
                margins = wrap_margins(each, ranges)
                yield from [(place, margins)] * all(e.limits[1] >= 0 for e in margins)
