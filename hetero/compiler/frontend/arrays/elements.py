"""One interface to the three forms of an array: a `View`, a `Vector` and a `Lazy`.

`element` reads any of them. `build` makes a new array from a function of its indices: a vector if
it is small, and otherwise a lazy array. Most of NumPy's functions are a call of each.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeGuard

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import lengths
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.core import joins, ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Array,
    Diagnostic,
    Iteration,
    Lazy,
    NeedsMemory,
    Number,
    Tuple,
    Value,
    Vector,
    View,
    buffers_in,
    describe,
    first_element,
    vector_shape,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import freeze, integer
from hetero.compiler.ir.operations import LIBRARY
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import contains, walk
from hetero.compiler.signature import NumberType

Indices = tuple[ir.Atom, ...]
Compute = Callable[[Indices], Number]
Operand = Array | Number  # a number counts as an array with no axes

_LONGEST_UNROLLED = 1024


def is_array(value: Value) -> TypeGuard[Array]:
    return isinstance(value, Vector | Lazy) or (isinstance(value, View) and bool(value.shape))


def shape_of(array: Operand) -> Shape:
    if isinstance(array, Vector):
        return tuple(map(integer, vector_shape(array)))
    return () if isinstance(array, Number) else array.shape


def type_of(array: Operand) -> NumberType:
    if isinstance(array, View):
        return NumberType(array.dtype)
    type: NumberType = (first_element(array) if isinstance(array, Vector) else array).type
    return type


def size_of(context: Context, shape: Sequence[ir.Atom]) -> ir.Atom:
    return context.chain("multiply", [integer(1), *shape])


def is_small(shape: Sequence[ir.Atom]) -> bool:
    """Return whether an array of this shape is held in registers."""
    numbers = lengths.numbers_in(shape)
    if numbers is None or not all(1 <= each <= lengths.LONGEST_SIDE for each in numbers):
        return False
    return math.prod(numbers) <= lengths.MOST_IN_REGISTERS


def shown(shape: Sequence[ir.Atom]) -> str:
    return str(tuple(getattr(each, "value", "n") for each in shape)).replace("'", "")


def as_array(context: Context, value: Value) -> Operand:
    """Convert as `np.asarray` does. Each function on arrays starts with this, or with `operand`."""
    match value := joins.definite(context, value):
        case Vector() if not isinstance(first_element(value), Number):
            raise Diagnostic("an array of numbers is needed here, not of records. Pick a field.")
        case Lazy() if value.selection:
            raise _unpicked(value)
        case Vector() | Lazy():
            ownership.note_use(context, value)
            return value
        case View() if value.shape:
            return value._replace(shape=lengths.resolved(context, value.shape))
        case Tuple() if not issubclass(value.kind, set | frozenset):
            return stacked(context, value.items)
        case Iteration(length, item) if value.bounds:
            count = lengths.constant(context, length, lengths.LONGEST_SIDE)
            shape = (length if count is None else integer(count),)
            return build(
                context, shape, lambda k: promotion.strong(views.as_number(context, item(*k)))
            )
    return views.as_number(context, value)


def operand(context: Context, value: Value) -> Operand:
    """Like `as_array`, but load a small view now, since its elements may be needed many times."""
    array = as_array(context, value)
    if not isinstance(array, View):
        return array
    if len(array.shape) == 1 and (count := lengths.whole_chunk(context, array.shape[0])):
        array = array._replace(shape=(matched(context, integer(count), array.shape[0]),))
    return copied(context, array) if is_small(array.shape) else array


def element(context: Context, array: Operand, indices: Indices) -> Number:
    """Return `array[indices]` without a check. The indices must be in range."""
    if isinstance(array, Number):
        return array
    if isinstance(array, Lazy):
        if array.selection:
            raise _unpicked(array)
        _check_reuse(context, array)
        return array.element(indices)
    if isinstance(array, View):
        return views.load(context, views.at(context, array, indices))
    if isinstance(first := indices[0], ir.Constant):
        return element(context, array.items[int(first.value)], indices[1:])
    column = [element(context, each, indices[1:]) for each in array.items]
    return views.as_number(context, joins.pick(context, column, first))


def build(context: Context, shape: Shape, compute: Compute) -> Operand:
    """Make the array whose element at each index is `compute(indices)`."""
    if is_small(shape):
        return unrolled(context, shape, compute)
    position, last = context.position, dict[Indices, tuple[object, Number]]()

    def element_at(indices: Indices) -> Number:
        """In `x * x`, the second operand gets the result that the first has just computed."""
        if indices not in last or last[indices][0] is not context.draft:
            here, context.position = context.position, position
            last[indices] = context.draft, compute(indices)
            context.position = here
        return last[indices][1]

    sample, body = probe(context, len(shape), compute)
    loaded = {each.buffer for each in walk(body) if isinstance(each, ir.Load)}
    own = {each.buffer for each in walk(body) if isinstance(each, ir.Store)}
    has_loop = contains(body, ir.Repeating)
    has_call = any(getattr(each, "operation", None) in LIBRARY for each in walk(body))
    depth = context.loop_depth if has_loop or has_call else None
    readings = ownership.readings_of(context, loaded - own)
    return Lazy(
        sample.type, shape, element_at, readings=readings, has_loop=has_loop, costly_at=depth
    )


def _unpicked(array: Lazy) -> NeedsMemory:
    return NeedsMemory(
        "this needs the elements of a[mask]. Take its .copy().", ownership.sites_of(array)
    )


def _check_reuse(context: Context, array: Lazy) -> None:
    """Inside more loops than it has axes, each element would be computed again and again."""
    if array.costly_at is None or context.loop_depth <= array.costly_at + len(array.shape):
        return
    sites = ownership.sites_of(array) - {None, *context.in_memory}
    if sites and lengths.room_for(context, array.shape):
        raise NeedsMemory("this array is costly to compute again.", sites)


def probe(context: Context, rank: int, compute: Compute) -> tuple[Number, ir.Body]:
    """Translate one element aside, to see its type and what it loads."""
    with context.into() as draft:
        sample = compute(tuple(ir.Variable("index", INT64) for _ in range(rank)))
    return sample, freeze(draft)


def unrolled(context: Context, shape: Shape, compute: Compute, at: Indices = ()) -> Vector | Number:
    """Like `build`, but always a vector. The shape has to be constant."""
    numbers = lengths.numbers_in(shape)
    assert numbers is not None
    if len(at) == len(numbers):
        return compute(at)
    places = range(numbers[len(at)])
    items = [unrolled(context, shape, compute, (*at, integer(each))) for each in places]
    if len(at) + 1 < len(numbers):
        return Vector(tuple(items))
    return of_one_type(context, views.as_numbers(context, items))


def of_one_type(context: Context, numbers: list[Number]) -> Vector:
    """Return a vector of these numbers, promoted to their common type."""
    if any(each.type != numbers[0].type for each in numbers):
        type = promotion.promoted(context, numbers)
        if not type.is_python_int:
            numbers = [promotion.as_operand(context, each, type) for each in numbers]
    return Vector(tuple(numbers))


def copied(context: Context, array: Operand, type: NumberType | None = None) -> Operand:
    """Return a new array with the same elements, converted to `type` if one is given."""

    def compute(indices: Indices) -> Number:
        number = element(context, array, indices)
        return promotion.cast(context, number, type) if type else number

    return (unrolled if isinstance(array, Vector) else build)(context, shape_of(array), compute)


def rearranged(
    context: Context, array: Array, shape: Shape, source: Callable[[Indices], Indices]
) -> Operand:
    """Return what NumPy would make a view. Its element at `k` is that of `array` at `source(k)`."""
    is_held = isinstance(array, Vector) and all(getattr(each, "value", 0) for each in shape)
    make = unrolled if is_held else build
    result = make(context, shape, lambda indices: element(context, array, source(indices)))
    if not isinstance(result, Vector | Lazy):
        return result
    if isinstance(array, View):
        origins, readings = ownership.BORROWED, ownership.readings_of(context, buffers_in(array))
    else:
        origins, readings = array.origins, array.readings
    return result._replace(origins=origins, readings=readings, is_computed=False)


def stacked(context: Context, values: Sequence[Value], type: NumberType | None = None) -> Operand:
    """Make an array of nested sequences, as `np.array` does. There Python's floats are float64."""
    if not values:
        return build(
            context, (integer(0),), lambda _: promotion.strong(promotion.number_from(context, 0.0))
        )
    rows = [
        stacked(context, each.items, type) if isinstance(each, Tuple) else operand(context, each)
        for each in values
    ]
    if len({len(shape_of(each)) for each in rows}) > 1:
        raise Diagnostic("these items have different numbers of axes, so they make no array.")
    inner = tuple(matched(context, *each) for each in zip(*map(shape_of, rows), strict=True))
    common = type or promotion.promoted(
        context, [Number(NumberType(type_of(e).dtype), ()) for e in rows]
    )

    def compute(indices: Indices) -> Number:
        chosen = rows if isinstance(indices[0], ir.Variable) else [rows[int(indices[0].value)]]
        column = [promotion.cast(context, element(context, e, indices[1:]), common) for e in chosen]
        place = indices[0] if isinstance(indices[0], ir.Variable) else integer(0)
        return views.as_number(context, joins.pick(context, column, place))

    return (unrolled if is_small(inner) else build)(context, (integer(len(rows)), *inner), compute)


def matched(context: Context, *given: ir.Atom) -> ir.Atom:
    """Return the one length that several axes must have, and check that they do."""
    first, *others = sorted(dict.fromkeys(given), key=_how_variable)
    for other in others:
        if isinstance(other, ir.Constant):
            assert isinstance(first, ir.Constant)
            raise Diagnostic(
                f"these arrays have {first.value} and {other.value} elements on one axis."
            )
        if context.signature.checked:
            _check_length(context, first, other)
    return first


def _how_variable(length: ir.Atom) -> int:
    return 0 if isinstance(length, ir.Constant) else 1 if isinstance(length, ir.Input) else 2


def _check_length(context: Context, expected: ir.Atom, length: ir.Atom) -> None:
    """`a[i : i + n]` has n elements if `a` is long enough, which a launch can know beforehand."""
    if not (facts := lengths.written_with(context, length, expected)):
        _compare_lengths(context, expected, length)
        return
    whole, start, stop = facts
    with context.inside(ir.If(context.emit("less", 0, expected), ())):
        message = "this slice is too short: it ends at {value}, and its axis at {last}"
        context.require_at_most(stop, whole, message)
        with context.inside(ir.If(context.emit("less", start, 0), ())):
            _compare_lengths(context, expected, length)


def _compare_lengths(context: Context, expected: ir.Atom, length: ir.Atom) -> None:
    if isinstance(expected, ir.Constant):
        failure = context.failure(ValueError, "a vector of {limit} was expected, not of {value}")
        context.fail_if(context.emit("not_equal", length, expected), failure, length, expected)
    else:
        for value, most in (expected, length), (length, expected):
            context.require_at_most(value, most, "the lengths {value} and {last} do not match")


def part(context: Context, array: Array, index: ir.Atom) -> Value:
    """Return `array[index]` without a check. The index must be in range."""
    if isinstance(array, View):
        row = views.drop_axis(context, array, 0, index)
        return row if row.shape else views.load(context, row)
    if isinstance(array, Lazy):
        ownership.note_use(context, array)
        return rearranged(context, array, array.shape[1:], lambda rest: (index, *rest))
    item = joins.pick(context, array.items, index)
    return (
        item._replace(origins=array.origins, readings=array.readings, is_computed=False)
        if isinstance(item, Vector)
        else item
    )


def count_of(context: Context, array: View | Lazy, expected: int | None = None) -> int:
    """Return the length of the first axis, which must be constant. Check a guess at run time."""
    length = array.shape[0]
    count = lengths.known(context, length, _LONGEST_UNROLLED)
    if count is None and (count := lengths.likely(context, length) or expected):
        matched(context, integer(count), length)
    if count is None:
        raise Diagnostic(
            f"the length of {describe(array)} is not known while compiling, or is over "
            f"{_LONGEST_UNROLLED:,}. Slice it as in a[k : k + 4], or write a loop."
        )
    if count > _LONGEST_UNROLLED:
        raise Diagnostic(f"{count} elements are too many to handle at once. Write a loop.")
    return count


def in_registers(context: Context, value: Value, expected: int | None = None) -> Value:
    """Return `value` with each view and lazy array in it loaded, as a number or a vector."""
    if isinstance(value, Tuple):
        return Tuple(tuple(in_registers(context, each) for each in value.items))
    if isinstance(value, View) and not value.shape:
        return views.load(context, value)
    if not isinstance(value, View | Lazy):
        return value
    if not (count := count_of(context, value, expected)):
        raise Diagnostic("this array is empty, and a vector needs at least one element.")
    rows = (part(context, value, integer(each)) for each in range(count))
    return Vector(tuple(in_registers(context, each) for each in rows))
