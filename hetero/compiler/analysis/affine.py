"""Affine analysis: how an index depends linearly on ids, loop counters and other values.

| question | ask |
| --- | --- |
| Which ids and counters does this index depend on, and by what step? | `Affine.steps` |
| Are these two indices a constant distance apart? | `Affine.terms` |
| Is this index a multiple of 4? | `Affine.divisor` |
| What is the step in terms of a launch's sizes, as `n` in `i * n + k`? | `split_index` |

`Affine` reads the IR at any stage, and takes its rules from `weights`. Arithmetic in int64 may
wrap, so its answers hold modulo 2**64, which is how addresses are computed too. `split_index`
reads a formula of the range analysis, which is exact wherever that analysis's assumptions hold.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hetero.caching import cached_property
from hetero.compiler.analysis.integers.symbolic import Factor, Formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import definitions, target, walk

# What a value grows by when one id or loop moves on by one. None means that it may change by any
# amount. An id or a counter that the value does not depend on has no entry.
Steps = dict[ir.Variable, int | None]
# A sum of multiples of atoms. The constant term is under the key None.
Terms = Mapping[ir.Atom | None, int]

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "copy": (1,)}
_LONGEST_STEP = 2**31
# These two limits keep the time of the analysis linear in the length of a kernel.
_MOST_TERMS = 64
_DEEPEST_PRODUCT = 8


def weights(statement: ir.Statement) -> tuple[int, ...] | None:
    """Return the weight of each operand, if the result is their weighted sum.

    `a - b` gives (1, -1), and `a * 4` gives (4, 0). A type narrower than int64 counts only if the
    operation cannot wrap: in int8, `a + 1` is not always one more than `a`.
    """
    if not isinstance(statement, ir.Assign) or not statement.target.type.is_integer:
        return None
    type, first = statement.target.type, statement.operands[0].type
    if statement.operation == "convert":
        return (1,) if first.kind == "i" == type.kind and first.bits < type.bits else None
    if not statement.cannot_wrap and type.with_lanes(1) != INT64:
        return None
    match statement.operation, statement.operands:
        case "multiply", (_, ir.Constant(factor)):
            return int(factor), 0
        case "multiply", (ir.Constant(factor), _):
            return 0, int(factor)
    return _SIGNS.get(statement.operation)


def step_of(statement: ir.Statement, steps: Sequence[int | None]) -> int | None:
    """Return the step of a pure statement's result, given the step of each operand."""
    known = [step for step in steps if step is not None]
    if len(known) == len(steps) and not any(known):
        return 0
    if len(known) < len(steps) or not (factors := weights(statement)):
        return None
    step = sum(map(int.__mul__, factors, known))
    return step if abs(step) < _LONGEST_STEP else None


class Affine:
    """The affine analysis of one body. `axes` is needed only for `steps`."""

    def __init__(self, body: ir.Body, axes: Sequence[ir.Axis] = ()) -> None:
        self._body, self._axes = body, axes

    def steps(self, access: ir.Access) -> list[Steps]:
        """Return the steps of each index, along the ids and the enclosing `For` loops.

        Inside `for k in range(0, n, 2)`, the access `a[3 * i + k, order[j]]` gives
        `[{i: 3, k: 2}, {j: None}]`. A loop's step is from one round to the next. An id's step
        compares neighbouring work-items in the same round of every loop, if both get there.
        """
        return self._step_finder.of_accesses[access]

    def terms(self, atom: ir.Atom) -> Terms:
        """Return an integer as a sum: `2 * (i + 1) - j` gives `{i: 2, j: -1, None: 2}`."""
        return _terms(atom, self._sums)

    def divisor(self, atom: ir.Atom, known: Mapping[ir.Atom, int]) -> int:
        """Return a power of two that divides an integer. `known` has divisors of some inputs."""
        multiples = (
            weight * (self._product_divisor(each, known, _DEEPEST_PRODUCT) if each else 1)
            for each, weight in self.terms(atom).items()
        )
        # A product that wraps in 32 bits loses every factor but its powers of two up to 2**32.
        return math.gcd(2**32, *multiples)

    def _product_divisor(self, atom: ir.Atom, known: Mapping[ir.Atom, int], depth: int) -> int:
        if isinstance(atom, ir.Constant):
            return int(atom.value)
        made = self._definitions.get(atom) if depth and atom.type.bits >= 32 else None
        if made and made.operation in ("convert", "multiply"):
            factors = (each for each in made.operands if each.type.is_integer)
            return math.prod(self._product_divisor(each, known, depth - 1) for each in factors)
        return known.get(atom, 1)

    @cached_property
    def _step_finder(self) -> "_StepFinder":
        return _StepFinder(self._body, self._axes)

    @cached_property
    def _definitions(self) -> dict[ir.Atom, ir.Assign]:
        return definitions(self._body)

    @cached_property
    def _sums(self) -> dict[ir.Atom, Terms]:
        sums: dict[ir.Atom, Terms] = {}
        for result, made in self._definitions.items():
            # A mutable operand may hold another value by the time that the sum is used.
            if (factors := weights(made)) and not any(each.mutable for each in made.operands):
                total: Counter[ir.Atom | None] = Counter()
                for factor, operand in zip(factors, made.operands, strict=True):
                    for key, weight in _terms(operand, sums).items():
                        total[key] += factor * weight
                terms = {key: weight for key, weight in total.items() if weight}
                if len(terms) <= _MOST_TERMS and all(abs(each) < 2**64 for each in terms.values()):
                    sums[result] = terms
        return sums


def _terms(atom: ir.Atom, sums: Mapping[ir.Atom, Terms]) -> Terms:
    return {None: int(atom.value)} if isinstance(atom, ir.Constant) else sums.get(atom, {atom: 1})


class _StepFinder:
    """Finds the steps of every value, in one walk through a body."""

    def __init__(self, body: ir.Body, axes: Sequence[ir.Axis]) -> None:
        self.of_accesses: dict[ir.Access, list[Steps]] = {}
        self._written = {e.buffer for e in walk(body) if isinstance(e, ir.Store | ir.Atomic)}
        self._steps: dict[ir.Atom, Steps] = {axis.id: {axis.id: 1} for axis in axes}
        self._steps |= {each: {axis.id: None} for axis in axes for each in (axis.group, axis.local)}
        self._visit(body, {axis.id: None for axis in axes})

    def _visit(self, body: ir.Body, unknown: Steps) -> None:
        """`unknown` is the steps of a value that may depend on every id and enclosing loop."""
        for statement in body:
            given = [unknown if e.mutable else self._steps.get(e, {}) for e in operands(statement)]
            if isinstance(statement, ir.Access):
                self.of_accesses[statement] = given[: len(statement.indices)]
            if isinstance(statement, ir.For):
                self._steps[statement.target] = given[0] | {statement.target: statement.step}
                self._visit(statement.body, unknown | {statement.target: None})
            elif result := target(statement):
                is_pure = self._is_pure(statement)
                self._steps[result] = _combined(statement, given) if is_pure else unknown
            else:
                for inner in bodies(statement):
                    self._visit(inner, unknown)

    def _is_pure(self, statement: ir.Statement) -> bool:
        """Return whether the operands alone decide the result."""
        if isinstance(statement, ir.Load):
            return statement.buffer.space == "global" and statement.buffer not in self._written
        return isinstance(statement, ir.Assign | ir.Index)


def _combined(statement: ir.Statement, given: list[Steps]) -> Steps:
    variables = dict.fromkeys(variable for steps in given for variable in steps)
    found = {v: step_of(statement, [steps.get(v, 0) for steps in given]) for v in variables}
    return {variable: step for variable, step in found.items() if step != 0}


class SplitIndex(NamedTuple):
    """An index as `rest` plus each variable times its step. The launch fixes every step."""

    steps: dict[Factor, Formula]
    rest: Formula

    @property
    def constant_steps(self) -> dict[Factor, int]:
        """The steps, if all are numbers and nothing else varies, as in `2 * i + j + n`; or {}."""
        numbers = {key: step.value for key, step in self.steps.items() if step.value}
        return numbers if self.rest.is_fixed and len(numbers) == len(self.steps) else {}


def split_index(index: Formula, variables: Iterable[Factor]) -> SplitIndex:
    """Take out the variables that `index` is linear in. `i * j` stays in the rest."""
    steps = {}
    for variable in variables:
        step, rest = index.split(variable)
        if step.terms and step.is_fixed:
            steps[variable], index = step, rest
    return SplitIndex(steps, index)
