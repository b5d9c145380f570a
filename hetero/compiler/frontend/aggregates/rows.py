"""Treats short rows of arrays as vectors: finds their lengths, and loads and stores them."""

from collections import Counter
from collections.abc import Hashable

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Number,
    Tuple,
    Value,
    Vector,
    View,
    describe,
)
from hetero.compiler.frontend.numbers import promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer

LONGEST_VECTOR = 16
_DEEPEST_SUM = 8
_LONGEST_SUB_ARRAY = 1024
# A longer axis is not compiled in for a slice of it, since each new length would need a new
# compile.
_LONGEST_FIXED_AXIS = 32


def is_vector(value: Value) -> bool:
    """Return whether a value is a vector, a 1-D view, or a view of constant shape.

    An example of the last is a matrix in a record.
    """
    if isinstance(value, View) and len(value.shape) > 1:
        return all(isinstance(each, ir.Constant) for each in value.shape)
    return isinstance(value, Vector) or (isinstance(value, View) and len(value.shape) == 1)


def as_vector(context: Context, value: Value, expected: int | None = None) -> Vector:
    """Load a row, or convert a tuple. `expected` is the length to assume if it is not known."""
    if isinstance(value, Vector) and isinstance(value.items[0], Number):
        return Vector(value.items)
    if isinstance(value, Tuple):  # as in NumPy, a tuple becomes an array with a definite dtype
        numbers = [promotion.strong(views.as_number(context, each)) for each in value.items]
        return of_one_type(context, numbers)
    if not isinstance(value, View) or len(value.shape) != 1:
        raise Diagnostic(f"a vector is needed here, not {describe(value)}.")
    return Vector(tuple(views.load(context, each) for each in parts(context, value, expected)))


def of_one_type(context: Context, numbers: list[Number]) -> Vector:
    """Return a vector of these numbers, promoted to their common type."""
    if not numbers:
        raise Diagnostic(f"a vector has 2 to {LONGEST_VECTOR} elements, not none.")
    type = promotion.promoted(context, numbers)
    if any(each.type != type for each in numbers) and not type.is_python_int:
        numbers = [promotion.as_operand(context, each, type) for each in numbers]
    return Vector(tuple(numbers))


def parts(context: Context, view: View, expected: int | None = None) -> list[View]:
    """Split a view along its first axis. If the length is a guess, check it at run time."""
    length = view.shape[0]
    count = _known_length(context, length, ir.LONGEST_AXIS)
    is_known = count is not None
    if count is None:
        count = _likely_length(context, view, expected)
    if not 1 <= count <= LONGEST_VECTOR and not isinstance(length, ir.Constant):
        raise Diagnostic(
            f"this is {describe(view)} of length {count}, and only a row of 2 to {LONGEST_VECTOR} "
            "is a vector. Kernels compute on one element at a time: index it first, or loop."
        )
    if count > _LONGEST_SUB_ARRAY:
        raise Diagnostic(f"{count} elements are too many to handle at once. Write a loop.")
    if not is_known and context.signature.checked:
        failure = context.failure(ValueError, "a vector of {limit} was expected, not of {value}")
        context.fail_if(context.emit("not_equal", length, count), failure, length, integer(count))
    return [views.drop_axis(context, view, 0, integer(place)) for place in range(count)]


def store(context: Context, place: View, value: Value) -> None:
    """Assign to an element or a row. As in NumPy, all of `value` is read before any is written."""
    if not place.shape:
        views.store(context, place, value)
        return
    if not is_vector(place):
        raise Diagnostic(
            f"this assigns to {describe(place)}. Kernels store one element or one short row at a "
            "time: give more indices, or write a loop."
        )
    given = len(value.items) if isinstance(value, Vector | Tuple) else None
    places = parts(context, place, given)
    value = loaded(context, value, len(places))
    for each, item in zip(places, spread(value, len(place.shape), len(places)), strict=True):
        store(context, each, item)


def loaded(context: Context, value: Value, expected: int | None = None) -> Value:
    """Return `value` with each view in it loaded, as a number or a vector."""
    if isinstance(value, Tuple):
        return Tuple(tuple(loaded(context, each) for each in value.items))
    if not isinstance(value, View):
        return value
    if len(value.shape) > 1:
        return Vector(tuple(loaded(context, each) for each in parts(context, value, expected)))
    return as_vector(context, value, expected) if value.shape else views.load(context, value)


def spread(value: Value, rank: int, count: int) -> list[Value]:
    """Broadcast `value` as NumPy does, and return its `count` items along the first axis.

    `rank` is the number of axes of the broadcast result.
    """
    if not isinstance(value, Vector | Tuple) or rank_of(value) < rank:
        return [value] * count
    if len(value.items) not in (1, count):
        raise Diagnostic(f"these vectors have {count} and {len(value.items)} elements. Match them.")
    return list(value.items) * (count // len(value.items))


def rank_of(value: Value) -> int:
    return 1 + rank_of(value.items[0]) if isinstance(value, Vector | Tuple) and value.items else 0


def _known_length(context: Context, length: ir.Atom, most: int) -> int | None:
    """Return a length as a number, or None if it is not known while compiling.

    If it depends on the length of an array's axis, and that is at most `most`, this launch's length
    is compiled in. A launch with another length then compiles the kernel again.
    """
    if isinstance(length, ir.Constant):
        return int(length.value)
    if isinstance(length, ir.Input):
        if context.sizes[length.key] > most:
            context.too_long.add((length.key, most))
            return None
        return context.fixed.setdefault(length.key, context.sizes[length.key])
    whole, *ends = context.slices.get(length, (None, length))
    if whole is None or any(isinstance(each, ir.Variable) for each in ends):
        return None
    bounds = slice(*(getattr(each, "value", None) for each in ends))
    needs_axis = len({len(range(size)[bounds]) for size in (ir.LONGEST_AXIS, 2**20)}) > 1
    count = _known_length(context, whole, ir.LONGEST_AXIS if needs_axis else _LONGEST_FIXED_AXIS)
    return None if count is None else len(range(count)[bounds])


def _likely_length(context: Context, view: View, expected: int | None) -> int:
    """Guess the length of a view. The caller must check the guess at run time."""
    length, earlier = view.shape[0], dict(view.before_join)
    while earlier.get(length, length) != length:
        length = earlier.pop(length)
    count = _known_length(context, length, LONGEST_VECTOR) or _span(context, length) or expected
    if not count:
        raise Diagnostic(
            "the length of this view is not known while compiling, so it is not a vector. "
            "Slice it as a[k : k + 4], with one variable k, or write a loop."
        )
    return count


def _span(context: Context, length: ir.Atom) -> int | None:
    """Return the length that a slice such as `a[k : k + 4]` has if the axis is long enough."""
    _, start, stop, step = context.slices.get(length, (None,) * 4)
    if not isinstance(step, ir.Constant):
        return None
    if not isinstance(start, ir.Variable) and not isinstance(stop, ir.Variable):
        bounds = slice(*(getattr(each, "value", None) for each in (start, stop, step)))
        count = len(range(ir.LONGEST_AXIS)[bounds])
        return count if count <= LONGEST_VECTOR else None
    distance = _terms(context, stop or integer(0))
    distance.subtract(_terms(context, start or integer(0)))
    is_fixed = not any(weight for key, weight in distance.items() if key)
    return len(range(0, distance[None], int(step.value))) if is_fixed else None


def _terms(context: Context, atom: ir.Atom, depth: int = _DEEPEST_SUM) -> Counter[Hashable]:
    """Return an integer as a sum of multiples of other values, with the constant term under None.

    This ignores wrapping, and so is good only for a guess that is checked at run time.
    """
    if isinstance(atom, ir.Constant):
        return Counter({None: int(atom.value) if atom.type.is_integer else 0})
    operation, operands = context.definitions.get(atom, ("copy", ()))
    if operation == "copy" or not depth:
        return Counter({atom: 1})
    first, *others = terms = [_terms(context, each, depth - 1) for each in operands]
    if operation in ("convert", "add", "subtract"):
        (first.subtract if operation == "subtract" else first.update)(*others)
        return first
    for factor, other in (terms, terms[::-1]) if operation == "multiply" else ():
        if set(factor) == {None}:
            return Counter({key: weight * factor[None] for key, weight in other.items()})
    return Counter({(operation, *(frozenset(each.items()) for each in terms)): 1})
