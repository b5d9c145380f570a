"""Sums, extremes and the other functions that combine elements along axes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, elementwise, lengths, traversal
from hetero.compiler.frontend.arrays.elements import Indices, Operand
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.core import ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    FALSE,
    NONE,
    Diagnostic,
    Handler,
    Lazy,
    Number,
    Tuple,
    Value,
    is_none,
    python_bool,
)
from hetero.compiler.frontend.numbers import arithmetic, casts, promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import NumberType

_PAIRWISE = 8  # NumPy's sum keeps this many partial sums
# A longer sum of float32 is taken in float64. NumPy adds in pairs, and so stays accurate too.
_LONGEST_NARROW_SUM = 2**14
_PLACE = NumberType(INT64.dtype)

Term = Callable[[Indices, Indices], Number]  # takes the result's indices, then those combined over


class Reducer(ABC):
    """Combines numbers of one type. Its state is a list of numbers."""

    def __init__(self, context: Context, type: NumberType) -> None:
        self.context, self.type = context, type

    @abstractmethod
    def start(self) -> list[Number]: ...

    @abstractmethod
    def step(self, state: Sequence[Number], number: Number, place: ir.Atom) -> list[Number]: ...

    def result(self, state: Sequence[Number]) -> Number:
        return state[-1]

    @abstractmethod
    def of_few(self, numbers: list[Number]) -> Number:
        """Combine one number or more, without a loop."""

    def check(self, length: ir.Atom) -> None:  # noqa: B027
        """Check the length of an axis that is combined over."""

    def constant(self, value: float) -> Number:
        number = promotion.cast(self.context, promotion.number_from(self.context, value), self.type)
        return Number(self.type, number.parts)


Kind = Callable[[Context, NumberType], Reducer]


class _ByOperator(Reducer):
    def __init__(self, name: str, identity: int, context: Context, type: NumberType) -> None:
        super().__init__(context, type)
        self._name, self._identity = name, identity

    def start(self) -> list[Number]:
        return [self.constant(self._identity)]

    def step(self, state: Sequence[Number], number: Number, place: ir.Atom) -> list[Number]:
        return [self.combine(state[0], number)]

    def of_few(self, numbers: list[Number]) -> Number:
        return reduce(self.combine, numbers)

    def combine(self, first: Number, second: Number) -> Number:
        return views.as_number(
            self.context, arithmetic.operate(self.context, self._name, first, second)
        )


class _Sum(_ByOperator):
    def __init__(self, context: Context, type: NumberType) -> None:
        super().__init__("add", 0, context, type)

    def of_few(self, numbers: list[Number]) -> Number:
        """Add in NumPy's order, so that `precision="exact"` gives the same bits."""
        if whole := len(numbers) // _PAIRWISE * _PAIRWISE * (not self.type.is_half):
            sums = [reduce(self.combine, numbers[k:whole:_PAIRWISE]) for k in range(_PAIRWISE)]
            while len(sums) > 1:
                sums = list(map(self.combine, sums[::2], sums[1::2]))
            numbers = sums + numbers[whole:]
        return reduce(self.combine, numbers)


class _Extreme(Reducer):
    """`min` or `max`. A flag notes any NaN, so that each comparison is one instruction."""

    def __init__(self, name: str, context: Context, type: NumberType) -> None:
        super().__init__(context, type)
        if type.kind == "c":
            raise Diagnostic("complex numbers have no order. Compare abs(z) or z.real.")
        self._name, self._is_least = name, "min" in name

    def check(self, length: ir.Atom) -> None:
        if self.context.signature.checked:
            self.context.require_at_most(integer(1), length, f"an empty array has no {self._name}")

    def start(self) -> list[Number]:
        part = self.type.part
        ends = (-math.inf, math.inf) if part.is_float else (part.lowest, part.highest)
        return [self.constant(ends[self._is_least]), *[FALSE] * part.is_float]

    def step(self, state: Sequence[Number], number: Number, place: ir.Atom) -> list[Number]:
        emit, best, new = self.context.emit, state[0].atom, number.atom
        if not best.type.is_float:
            return [Number(self.type, (emit(("maximum", "minimum")[self._is_least], best, new),))]
        is_better = emit("less", *((new, best) if self._is_least else (best, new)))
        has_nan = emit("bitwise_or", state[1].atom, emit("not_equal", new, new))
        return [Number(self.type, (emit("select", is_better, new, best),)), python_bool(has_nan)]

    def result(self, state: Sequence[Number]) -> Number:
        if not self.type.part.is_float:
            return state[0]
        nan = self.constant(math.nan).atom
        return Number(self.type, (self.context.emit("select", state[1].atom, nan, state[0].atom),))

    def of_few(self, numbers: list[Number]) -> Number:
        state = [numbers[0], *self.start()[1:]]
        for place, number in enumerate(numbers):
            state = self.step(state, number, integer(place))
        return self.result(state)


class _PlaceOfExtreme(_Extreme):
    """The place of the first `min` or `max`. A NaN beats every number."""

    def start(self) -> list[Number]:
        return [super().start()[0], Number(_PLACE, (integer(0),))]

    def step(self, state: Sequence[Number], number: Number, place: ir.Atom) -> list[Number]:
        emit, best, new = self.context.emit, state[0].atom, number.atom
        takes = emit(
            "invert", emit("less_equal", *((best, new) if self._is_least else (new, best)))
        )
        if best.type.is_float:
            takes = emit("bitwise_and", takes, emit("equal", best, best))
        pairs = zip(state, (new, place), strict=True)
        return [Number(old.type, (emit("select", takes, atom, old.atom),)) for old, atom in pairs]

    def result(self, state: Sequence[Number]) -> Number:
        return state[1]


def combined(context: Context, reducer: Reducer, shape: Shape, over: Shape, term: Term) -> Operand:
    """Return the array of `shape` in which each element combines its terms for all of `over`."""

    def unrolled(at: Indices, over: Shape) -> Number:
        numbers = [term(at, each) for each in traversal.every_index(over)]
        return reducer.of_few(numbers) if numbers else in_loops([at], over)[0]

    def in_loops(places: list[Indices], over: Shape) -> list[Number]:
        """One pass serves all the places, such as the three columns of `points.sum(axis=0)`."""

        def step(indices: Indices, states: Value) -> Value:
            flat: ir.Atom = integer(0)
            for length, index in zip(over, indices, strict=True):
                flat = context.emit("add", context.emit("multiply", flat, length), index)
            pairs = zip(places, _rows(context, states), strict=True)
            return _table([reducer.step(state, term(at, indices), flat) for at, state in pairs])

        for length in over:
            reducer.check(length)
        end = traversal.traverse(context, over, step, _table([reducer.start()] * len(places)))
        return list(map(reducer.result, _rows(context, end)))

    def results(places: list[Indices]) -> list[Number]:
        def version(over: Shape) -> Value:
            is_few = traversal.is_unrolled(over)
            return _table(
                [[unrolled(at, over) for at in places] if is_few else in_loops(places, over)]
            )

        return _rows(context, traversal.in_versions(context, over, version))[0]

    if not elements.is_small(shape):
        return elements.build(context, shape, lambda at: results([at])[0])
    every = traversal.every_index(shape)
    return elements.build(context, shape, dict(zip(every, results(every), strict=True)).__getitem__)


def _table(rows: list[list[Number]]) -> Value:
    return Tuple(tuple(Tuple(tuple(each)) for each in rows))


def _rows(context: Context, table: Value) -> list[list[Number]]:
    assert isinstance(table, Tuple)
    return [
        views.as_numbers(context, each.items) for each in table.items if isinstance(each, Tuple)
    ]


def axes_of(context: Context, axis: Value, rank: int) -> list[int]:
    """Return the axes that an `axis` argument names, counted from the first."""
    if is_none(axis):
        return list(range(rank))
    given = axis.items if isinstance(axis, Tuple) else (axis,)
    axes = [views.as_constant(context, each, "an axis") for each in given]
    if not all(-rank <= each < rank for each in axes) or len({e % rank for e in axes}) < len(axes):
        raise Diagnostic(
            f"an array with {rank} axes has no axis {str(axes)[1:-1]}, or has it only once."
        )
    return [each % rank for each in axes]


def _along(
    context: Context, reducer: Reducer, array: Operand, axis: Value, keepdims: Value
) -> Operand:
    whole = elements.shape_of(array)
    axes = sorted(axes_of(context, axis, len(whole)))
    others = [each for each in range(len(whole)) if each not in axes]
    is_kept = views.as_constant(context, keepdims, "keepdims")
    shown = range(len(whole)) if is_kept else others

    def term(at: Indices, inner: Indices) -> Number:
        indices = dict(zip(shown, at, strict=True)) | dict(zip(axes, inner, strict=True))
        number = elements.element(context, array, tuple(indices[e] for e in range(len(whole))))
        return (
            number if number.type == reducer.type else promotion.cast(context, number, reducer.type)
        )

    shape = tuple(integer(1) if each in axes else whole[each] for each in shown)
    return combined(context, reducer, shape, tuple(whole[each] for each in axes), term)


def _terms(context: Context, kind: Kind, a: Value, axis: Value, keepdims: Value) -> Operand:
    """Return the array to combine. In `a[mask]`, the other elements get a value with no effect."""
    if not (isinstance(a, Lazy) and a.selection and is_none(axis) and keepdims == FALSE):
        return elements.as_array(context, a)
    ownership.note_use(context, a)
    (values, mask), reducer = a.selection, kind(context, a.type)
    reducer.check(a.shape[0])
    return elements.as_array(context, elementwise.where(context, mask, values, reducer.start()[0]))


def _total(
    kind: Kind,
    context: Context,
    a: Value,
    /,
    axis: Value = NONE,
    dtype: Value = NONE,
    *,
    keepdims: Value = FALSE,
) -> Value:
    array = _terms(context, kind, a, axis, keepdims)
    type = elements.type_of(array)
    if not is_none(dtype):
        type = casts.named_dtype(context, dtype)
    elif not (type.weak and elements.is_small(elements.shape_of(array))):
        type = promotion.summing_type(type)
    if type.dtype.name == "bfloat16" and context.signature.precision == "exact":
        return _along(context, kind(context, type), array, axis, keepdims)
    working, shape = promotion.working_type(type), elements.shape_of(array)
    over = tuple(shape[each] for each in axes_of(context, axis, len(shape)))
    if working.dtype.char in "fF" and lengths.may_exceed(context, over, _LONGEST_NARROW_SUM):
        working = context.derived_type(np.result_type(working.dtype, np.float64))
    sums = _along(context, kind(context, working), array, axis, keepdims)
    return sums if working == type else elements.copied(context, sums, type)


def _extreme(
    name: str, context: Context, a: Value, /, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    kind = partial(_PlaceOfExtreme if "arg" in name else _Extreme, name)
    array = (
        elements.as_array(context, a) if "arg" in name else _terms(context, kind, a, axis, keepdims)
    )
    return _along(context, kind(context, elements.type_of(array)), array, axis, keepdims)


def _logic(
    name: str, context: Context, a: Value, /, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    reducer = _ByOperator(name, name == "bitwise_and", context, promotion.NUMPY_BOOL)
    return _along(context, reducer, elements.as_array(context, a), axis, keepdims)


def summed(context: Context, type: NumberType, shape: Shape, over: Shape, term: Term) -> Operand:
    """Like `combined`, for a sum that has no need of NumPy's order."""
    reducer = _ByOperator("add", 0, context, promotion.working_type(type))
    sums = combined(context, reducer, shape, over, term)
    return elements.copied(context, sums, type) if type.is_half else sums


METHODS: dict[str, Handler] = {
    "sum": partial(_total, _Sum),
    "prod": partial(_total, partial(_ByOperator, "multiply", 1)),
    **{name: partial(_extreme, name) for name in ("min", "max", "argmin", "argmax")},
    "any": partial(_logic, "bitwise_or"),
    "all": partial(_logic, "bitwise_and"),
}
HANDLERS: dict[object, Handler] = {
    **{getattr(np, name): handler for name, handler in METHODS.items()},
    np.amin: METHODS["min"],
    np.amax: METHODS["max"],
}
