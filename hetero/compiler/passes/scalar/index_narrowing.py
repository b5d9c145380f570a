"""Turns Python's integer arithmetic into the machine's, in 32 bits where that is enough.

Python's `//` and `%` round down, while the machine's division rounds towards zero. A float that
becomes an integer must be clamped to the integer's range. This pass writes out the steps for both.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from hetero.compiler.analysis.integers.assumptions import Sample
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.analysis.integers.symbolic import Factor
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.types import FLOAT32, FLOAT64, INT32, INT64, Type
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.loops.partitioning import joined, versions
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.target import THREADS

# The largest dividend that each pair of types can take.
_EXACT_FLOATS = (
    (2**17, (FLOAT32, INT32)),
    (2**31 - 1, (FLOAT64, INT32)),
    (2**50, (FLOAT64, INT64)),
)


@required
def lower_integers(body: ir.Body, compilation: Compilation) -> ir.Body:
    interior, general = versions(body)
    if interior is not None and compilation.interior:
        interior = _lowered(interior, compilation.interior, compilation)
    ranges = Ranges(compilation.with_body(general), compilation.assumptions)
    return joined(interior, _lowered(general, ranges, compilation))


def _lowered(body: ir.Body, ranges: Ranges, compilation: Compilation) -> ir.Body:
    function, sample = compilation.function, compilation.sample
    last = function.axes[-1]
    lane = ranges.factor(last.local if function.group else last.id)
    compilation.known_values |= ranges.replacements
    narrowing = _IndexNarrowing(
        ranges,
        sample if compilation.has_32_bit_ids else None,
        lane if compilation.target.lanes else None,
        has_float64=compilation.target.kind == THREADS,
    )
    return narrowing.narrow(body)


class _IndexNarrowing(Rewriter):
    """Rewrites the integer arithmetic of one body.

    If `sample` is given, a value that fits 32 bits in that launch is assumed always to fit. Each
    such assumption becomes a condition of the program. That is worth it on GPUs, which have no
    64-bit integer units.
    """

    def __init__(
        self, ranges: Ranges, sample: Sample | None, lane: Factor | None, *, has_float64: bool
    ) -> None:
        """`lane` is the id that differs between SIMD lanes, if there is one.

        Arithmetic on it stays 64 bits wide, so that the vectoriser can see that it steps evenly.
        """
        super().__init__()
        self.ranges, self.sample, self.lane = ranges, sample, lane
        self.has_float64 = has_float64
        self.narrowed: dict[ir.Atom, ir.Variable] = {}
        self.small: set[ir.Atom] = set()  # values read from narrowed variables
        # Only scalars that size an array are assumed to be small. Another may be a huge seed.
        symbols = [set(each.symbols()) for each in ranges.assumptions.conditions]
        self.sizing = set().union(
            *(each for each in symbols if any("shape" in name for name in each))
        )

    def narrow(self, body: ir.Body) -> ir.Body:
        """Like `run`, but it also narrows the counts that loops carry."""
        copies = defaultdict(list)
        for each in walk(body):
            is_copy = (
                isinstance(each, ir.Assign) and each.target.mutable and each.target.type == INT64
            )
            if isinstance(each, ir.Assign) and is_copy and each in self.ranges.facts_at:
                copies[each.target].append(each)
        self.narrowed = {
            variable: replace(variable, type=INT32)
            for variable, (first, *others) in copies.items()
            if isinstance(first.operands[0], ir.Constant)
            and not any(each.operands[0].mutable for each in others)
            and all(self._are_small(each, [*each.operands]) for each in (first, *others))
        }
        return self.run(body)

    def _copy(self, copy: ir.Assign) -> None:
        (value,), result = copy.operands, self.narrowed.get(copy.target, copy.target)
        if value in self.narrowed:
            value = self.read(self.narrowed[value])
            if not result.mutable:
                self.small.add(result)
        self.assign(result, self.convert(value, result.type))

    def rewrite(self, statement: ir.Statement) -> None:
        if not self.ranges.can_reach(statement):
            return
        if isinstance(statement, ir.Assign) and statement.operation != "copy":
            self._assign(statement)
        elif isinstance(statement, ir.Assign) and self.narrowed.keys() & {
            statement.target,
            *statement.operands,
        }:
            self._copy(statement)
        elif isinstance(statement, ir.For) and self._has_small_counter(statement):
            counter = ir.Variable(statement.target.hint, INT32)
            start, stop = self.convert(statement.start, INT32), self.convert(statement.stop, INT32)
            widen = ir.Assign(statement.target, "convert", (counter,))
            body = (widen, *self.run(statement.body))
            self.add(replace(statement, target=counter, start=start, stop=stop, body=body))
        else:
            super().rewrite(statement)

    def _has_small_counter(self, loop: ir.For) -> bool:
        overshoot = abs(loop.step) - 1
        return bool(self.sample) and self._are_small(loop, [loop.start, loop.stop], overshoot)

    def _are_small(self, place: ir.Statement, atoms: list[ir.Atom], spare: int = 0) -> bool:
        """Whether the values fit 32 bits at `place`, or may be assumed to.

        They must still fit if `spare` is added or subtracted. This may add conditions to the
        program.
        """
        margins, atoms = [], [each for each in atoms if spare or each not in self.small]
        for value in map(self.ranges.formula, atoms):
            if not INT32.holds(value.limits[0] - spare, value.limits[1] + spare):
                low, high = self.ranges.facts_at[place].interval(value)
                margins += [low - spare - INT32.lowest, -high - spare + INT32.highest]
        assumptions = self.ranges.assumptions
        margins = [margin for margin in margins if not assumptions.know(margin)]
        symbols = {symbol for margin in margins for symbol in margin.symbols()}
        is_sized = all(
            symbol in self.sizing or not symbol.startswith("scalar") for symbol in symbols
        )
        if margins and self.sample and is_sized:
            return assumptions.grant(*margins, if_true_of=(self.sample,))
        return not margins

    def _assign(self, statement: ir.Assign) -> None:
        result, operation, atoms = statement.target, statement.operation, statement.operands
        if operation == "convert" and atoms[0].type.is_float and result.type.is_integer:
            self.assign(result, self._saturated(atoms[0], result.type))
            return
        wide = [atom for atom in (*atoms, result) if atom.type == INT64]
        is_candidate = OPERATIONS[operation].is_narrowable and not (
            operation == "convert" and not result.type.is_float
        )
        is_stepping = result.type == INT64 and self._depends_on_lane(result)
        narrow = (
            bool(wide) and is_candidate and not is_stepping and self._are_small(statement, wide)
        )
        if narrow:
            atoms = tuple(
                self.convert(atom, INT32) if atom.type == INT64 else atom for atom in atoms
            )
        type = INT32 if narrow and result.type == INT64 else result.type
        if operation in ("floor_divide", "mod"):
            value = self._floored(statement, *atoms)
        elif narrow:
            value = self.emit(operation, *atoms, type=type, hint=result.hint, cannot_wrap=True)
        else:
            self.add(replace(statement, cannot_wrap=result in self.ranges.cannot_wrap))
            return
        self.assign(result, self.convert(value, result.type))

    def _depends_on_lane(self, atom: ir.Atom) -> bool:
        return self.lane is not None and self.lane in self.ranges.formula(atom).symbols()

    def _floored(self, statement: ir.Assign, value: ir.Atom, divisor: ir.Atom) -> ir.Atom:
        facts, know = self.ranges.facts_at[statement], self.ranges.assumptions.know
        top, bottom = (facts.interval(self.ranges.formula(each)).low for each in statement.operands)
        wants_rest, is_signed = statement.operation == "mod", value.type.kind == "i"
        if (
            isinstance(divisor, ir.Constant)
            and divisor.value > 0
            and int(divisor.value).bit_count() == 1
        ):
            if wants_rest:
                return self.emit("bitwise_and", value, divisor.value - 1)
            return self.emit("right_shift", value, int(divisor.value).bit_length() - 1)
        if know(bottom - 1) and (floats := self._floats_for(statement)):
            quotient = self._by_reciprocal(value, divisor, *floats, is_natural=know(top))
            whole = self.emit("multiply", quotient, divisor)
            return self.emit("subtract", value, whole) if wants_rest else quotient
        if know(top) and know(bottom - 1):
            unsigned = Type("u", value.type.bits)
            pair = [self.convert(each, unsigned) for each in (value, divisor)]
            return self.convert(self.emit("rest" if wants_rest else "quotient", *pair), value.type)
        # Hardware traps on a divisor of 0, and on the lowest value divided by -1. For both
        # divisors NumPy's quotient is `value * divisor`, so no division is needed.
        traps = self.emit("equal", divisor, 0)
        if is_signed:
            traps = self.emit("bitwise_or", traps, self.emit("equal", divisor, -1))
        safe = self.emit("select", traps, 1, divisor)
        quotient = self.emit("quotient", value, safe)
        rest = self.emit("subtract", value, self.emit("multiply", quotient, safe))
        if is_signed:
            signs_differ = self.emit("less", self.emit("bitwise_xor", rest, safe), 0)
            rounded_up = self.emit("bitwise_and", signs_differ, self.emit("not_equal", rest, 0))
            rest = self.emit("select", rounded_up, self.emit("add", rest, safe), rest)
            quotient = self.emit("subtract", quotient, self.convert(rounded_up, value.type))
        return (
            rest
            if wants_rest
            else self.emit("select", traps, self.emit("multiply", value, divisor), quotient)
        )

    def _floats_for(self, division: ir.Assign) -> tuple[Type, Type] | None:
        """A float type in which a division is exact, with an integer type that holds its result.

        No SIMD unit divides integers. LLVM can do without only for a narrow constant divisor.
        """
        value, divisor = map(self.ranges.formula, division.operands)
        is_quick = divisor.value is not None and division.target.type.bits < INT64.bits
        if not self.has_float64 or value.is_fixed or not divisor.is_fixed or is_quick:
            return None
        low, high = self.ranges.facts_at[division].interval(value)
        know = self.ranges.assumptions.know
        fitting = (
            types for most, types in _EXACT_FLOATS if know(low + most) and know(-high + most)
        )
        return next(fitting, None)

    def _by_reciprocal(
        self, value: ir.Atom, divisor: ir.Atom, real: Type, whole: Type, *, is_natural: bool
    ) -> ir.Atom:
        """`(value + 0.5) / divisor` is too far from any integer for rounding errors to matter."""
        reciprocal = self.emit("divide", 1.0, self.convert(divisor, real))
        middle = self.emit("add", self.convert(self.convert(value, whole), real), 0.5)
        quotient = self.emit("multiply", middle, reciprocal)
        quotient = quotient if is_natural else self.emit("floor", quotient)
        return self.convert(self.emit("truncate", quotient, type=whole), value.type)

    def _saturated(self, value: ir.Atom, type: Type) -> ir.Atom:
        as_float = value.type.dtype.type
        top = as_float(type.highest)
        if int(top) > type.highest:
            top = np.nextafter(top, as_float(0))
        clamped = self.emit("select", self.emit("less", type.lowest, value), value, type.lowest)
        clamped = self.emit("select", self.emit("less", clamped, float(top)), clamped, float(top))
        result = self.emit("truncate", clamped, type=type)
        if int(top) != type.highest:
            result = self.emit("select", self.emit("less", float(top), value), type.highest, result)
        return (
            self.emit("select", self.emit("equal", value, value), result, 0)
            if type.lowest
            else result
        )
