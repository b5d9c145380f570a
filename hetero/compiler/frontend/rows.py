"""Short rows of arrays as vectors: how long they are, and their loads and stores."""

from collections import Counter

from hetero.compiler.frontend import promotion, views
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.values import Number, Refusal, Tuple, Value, Vector, View, describe
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer

LONGEST_VECTOR = 16
_LONGEST_FIXED_AXIS = 32  # a slice of a longer one must not cost a compile for each length


def is_vector(value: Value) -> bool:
    return isinstance(value, Vector) or (isinstance(value, View) and len(value.shape) == 1)


def as_vector(context: Context, value: Value, expected: int | None = None) -> Vector:
    """`expected` is the length to assume where only the launch can tell."""
    if isinstance(value, Vector):
        return value
    if isinstance(value, Tuple):  # NumPy makes an array of it
        numbers = [promotion.strong(views.as_number(context, each)) for each in value.items]
        return of_one_type(context, numbers)
    if not isinstance(value, View) or len(value.shape) != 1:
        raise Refusal(f"a vector is needed here, not {describe(value)}.")
    return Vector(tuple(views.load(context, each) for each in parts(context, value, expected)))


def of_one_type(context: Context, numbers: list[Number]) -> Vector:
    if not numbers:
        raise Refusal(f"a vector has 2 to {LONGEST_VECTOR} elements, not none.")
    type = promotion.promoted(context, numbers)
    if any(each.type != type for each in numbers) and not type.is_python_int:
        numbers = [promotion.as_operand(context, each, type) for each in numbers]
    return Vector(tuple(numbers))


def parts(context: Context, view: View, expected: int | None = None) -> list[View]:
    """Along the first axis."""
    length = view.shape[0]
    count = _known_length(context, length, ir.LONGEST_AXIS)
    is_known = count is not None
    if count is None:
        count = _likely_length(context, view, expected)
    if not 1 <= count <= LONGEST_VECTOR and not isinstance(length, ir.Constant):
        raise Refusal(
            f"this is {describe(view)} of length {count}, and only a row of 2 to {LONGEST_VECTOR} "
            "is a vector. Kernels compute on one element at a time: index it first, or loop."
        )
    if count > LONGEST_VECTOR**2:
        raise Refusal(f"{count} elements are too many to handle at once. Write a loop.")
    if not is_known and context.signature.checked:
        failure = context.failure(ValueError, "a vector of {limit} was expected, not of {value}")
        context.fail_if(context.emit("not_equal", length, count), failure, length, integer(count))
    return [views.drop_axis(context, view, 0, integer(place)) for place in range(count)]


def store(context: Context, place: View, value: Value) -> None:
    """As NumPy assigns: all of `value` is read before anything is written."""
    if not place.shape:
        views.store(context, place, value)
        return
    if len(place.shape) > 1 and not all(isinstance(each, ir.Constant) for each in place.shape):
        raise Refusal(
            f"this assigns to {describe(place)}. Kernels store one element or one short row at a "
            "time: give more indices, or write a loop."
        )
    given = len(value.items) if isinstance(value, Vector | Tuple) else None
    places = parts(context, place, given)
    value = loaded(context, value, len(places))
    items = [value] * len(places)
    if isinstance(value, Vector | Tuple) and _rank(value) >= len(place.shape):
        items = spread(value.items, len(places))
    for each, item in zip(places, items, strict=True):
        store(context, each, item)


def loaded(context: Context, value: Value, expected: int | None = None) -> Value:
    """Views become values."""
    if isinstance(value, Tuple):
        return Tuple(tuple(loaded(context, each) for each in value.items))
    if not isinstance(value, View):
        return value
    if len(value.shape) > 1:
        return Tuple(tuple(loaded(context, each) for each in parts(context, value, expected)))
    return as_vector(context, value, expected) if value.shape else views.load(context, value)


def spread(items: tuple[Value, ...], count: int) -> list[Value]:
    if len(items) not in (1, count):
        raise Refusal(f"these vectors have {count} and {len(items)} elements. Make them alike.")
    return list(items) * (count // len(items))


def _rank(value: Value) -> int:
    return 1 + _rank(value.items[0]) if isinstance(value, Vector | Tuple) and value.items else 0


def _known_length(context: Context, length: ir.Atom, most: int) -> int | None:
    """An axis's own length is compiled in, up to `most`."""
    if isinstance(length, ir.Constant):
        return int(length.value)
    if isinstance(length, ir.Input):
        if context.sizes[length.key] > most:
            return None
        return context.fixed.setdefault(length.key, context.sizes[length.key])
    whole, *ends = context.slices.get(length, (None, length))
    if whole is None or any(isinstance(each, ir.Variable) for each in ends):
        return None
    count = _known_length(context, whole, _LONGEST_FIXED_AXIS)
    bounds = slice(*(getattr(each, "value", None) for each in ends))
    return None if count is None else len(range(count)[bounds])


def _likely_length(context: Context, view: View, expected: int | None) -> int:
    if view.shape[0] in context.slices:
        _, start, stop, step = context.slices[view.shape[0]]
        distance = _terms(context, stop or integer(0))
        distance.subtract(_terms(context, start or integer(0)))
        is_fixed = not any(distance[each] for each in distance if each)
        if is_fixed and isinstance(step, ir.Constant):
            expected = len(range(0, distance[None], int(step.value))) or expected
    elif not expected:  # views that have met at a join
        source = view.sources[0]
        expected = _known_length(context, source.buffer.shape[source.axes[0]], LONGEST_VECTOR)
    if not expected:
        raise Refusal(
            "the length of this view is not known while compiling, so it is not a vector. "
            "Slice it as a[k : k + 4], or write a loop."
        )
    return expected


def _terms(context: Context, atom: ir.Atom) -> Counter[ir.Atom | None]:
    """As a sum of multiples of atoms. The constant term is under None."""
    if isinstance(atom, ir.Constant):
        return Counter({None: int(atom.value)})
    operation, operands = context.definitions.get(atom, ("", ()))
    if operation not in ("add", "subtract", "multiply"):
        return Counter({atom: 1})
    first, second = (_terms(context, each) for each in operands)
    if operation != "multiply":
        (first.update if operation == "add" else first.subtract)(second)
        return first
    factor, other = (first, second) if set(first) == {None} else (second, first)
    if set(factor) != {None}:
        return Counter({atom: 1})
    return Counter({key: weight * factor[None] for key, weight in other.items()})
