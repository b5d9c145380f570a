"""Applies functions of numbers to arrays, with NumPy's broadcasting."""

from collections.abc import Callable
from itertools import zip_longest

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, lengths, memory
from hetero.compiler.frontend.arrays.elements import Compute, Indices, Operand
from hetero.compiler.frontend.arrays.lengths import Shape
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Lazy, Number, Tuple, Value, Vector
from hetero.compiler.frontend.numbers import casts, promotion
from hetero.compiler.ir.builder import integer

ONE = integer(1)


def elementwise(context: Context, function: Callable[..., Value], *values: Value) -> Value:
    """Return `function(*values)`, for each element if some of the values are arrays or tuples."""
    values = tuple(joins.definite(context, each) for each in values)
    places = [
        n for n, each in enumerate(values) if elements.is_array(each) or isinstance(each, Tuple)
    ]
    if not places:
        return function(*values)
    arrays = [elements.operand(context, values[each]) for each in places]
    shape = broadcast(context, *map(elements.shape_of, arrays))
    readers = dict(zip(places, [stretched(context, each, shape) for each in arrays], strict=True))
    # A 0-d array is loaded now, as it may have changed by the time of a lazy element.
    scalars = [views.loaded_if_0d(context, each) for each in values]

    def compute(indices: Indices) -> Number:
        given = (readers[n](indices) if n in readers else each for n, each in enumerate(scalars))
        return views.as_number(context, function(*given))

    is_held = any(isinstance(e, Vector) and elements.shape_of(e) == shape for e in arrays)
    return (elements.unrolled if is_held else elements.build)(context, shape, compute)


def pairs(context: Context, function: Callable[..., Value], *values: Value) -> Value:
    """Like `elementwise`, for a function with two results, such as `divmod`."""
    if not any(elements.is_array(each) or isinstance(each, Tuple) for each in values):
        return function(*values)

    def result(place: int) -> Value:
        def one(*numbers: Value) -> Value:
            both = function(*numbers)
            assert isinstance(both, Tuple)
            return both.items[place]

        return elementwise(context, one, *values)

    return Tuple((result(0), result(1)))


def broadcast(context: Context, *shapes: Shape) -> Shape:
    """Return the shape of a result. Only a length that is 1 while compiling is stretched."""
    axes = zip_longest(*map(reversed, shapes), fillvalue=ONE)
    given = ([each for each in sides if each != ONE] or [ONE] for sides in axes)
    return tuple(elements.matched(context, *each) for each in given)[::-1]


def stretched(context: Context, array: Operand, shape: Shape) -> Compute:
    """Return a function that reads the array at the indices of a shape that it is broadcast to."""
    own = elements.shape_of(array)
    if (
        shape
        and (ONE,) * (len(shape) - len(own)) + own != shape
        and (len(own) < len(shape) or ONE in own)
    ):
        array = for_reuse(context, array)

    def read(indices: Indices) -> Number:
        pairs = zip(reversed(own), reversed(indices), strict=False)
        kept = [integer(0) if length == ONE else index for length, index in pairs]
        return elements.element(
            context, array, (integer(0),) * (len(own) - len(kept)) + tuple(kept[::-1])
        )

    return read


def for_reuse(context: Context, array: Operand) -> Operand:
    """Compute an array once if each element takes a loop, and there is room for it."""
    if isinstance(array, Lazy) and array.has_loop and lengths.room_for(context, array.shape):
        return memory.kept(context, array, "")
    return array


def where(context: Context, condition: Value, x: Value, y: Value, /) -> Value:
    def choose(*values: Value) -> Value:
        sides = views.as_numbers(context, values[1:])
        type = context.derived_type(promotion.promoted(context, sides).dtype)
        first, second = (promotion.as_operand(context, each, type).parts for each in sides)
        truth = casts.condition(context, values[0])
        pairs = zip(first, second, strict=True)
        return Number(type, tuple(context.emit("select", truth, *each) for each in pairs))

    return elementwise(context, choose, condition, x, y)
