"""Indexing: views of arrays, and the loads and stores that go through them."""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from hetero.compiler.frontend.arrays import lengths
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context, SliceFacts
from hetero.compiler.frontend.core.forms import outline
from hetero.compiler.frontend.core.values import (
    NONE,
    Array,
    Diagnostic,
    Instance,
    Maybe,
    Number,
    OneOf,
    Record,
    Source,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import halves, promotion, routines
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import BOOL, INT64, UINT64
from hetero.compiler.signature import PYTHON_INT, NumberType, is_half
from hetero.language.errors import NUMBA_HINT


class Slice(NamedTuple):
    start: Value
    stop: Value
    step: Value


Item = TypeVar("Item")
Subscript = Value | Slice
EVERYTHING = Slice(NONE, NONE, NONE)


def as_number(context: Context, value: Value) -> Number:
    """Return a number, or load a 0-d view. Refuse anything else, with advice."""
    if isinstance(value, Number):
        return value
    if isinstance(value, Maybe):
        return as_number(context, joins.definite(context, value))
    if isinstance(value, View) and not value.shape:
        return load(context, value)
    cure = "Use its .sum(), .any() or .all(), or index it first."
    if isinstance(value, Tuple) and value.is_id:
        cure = NUMBA_HINT
    elif isinstance(value, OneOf) or isinstance(getattr(value, "object", None), enum.Enum):
        cure = "A member of an Enum has its number in .value."
    elif isinstance(getattr(value, "object", None), str):
        cure = "Only records have named fields. Pass a column of a table as an argument of its own."
    elif isinstance(value, Record | Instance):
        cure = "Pick one of its fields."
    elif isinstance(value, Static) and callable(value.object):
        cure = "Call it, with ()."
    elif not isinstance(value, Array | Tuple):
        cure = "If it comes from a helper, make every path return a number."
    raise Diagnostic(f"a number is needed here, not {describe(value)}. {cure}")


def loaded_if_0d(context: Context, value: Value) -> Value:
    return load(context, value) if isinstance(value, View) and not value.shape else value


def as_numbers(context: Context, values: Iterable[Value]) -> list[Number]:
    return [as_number(context, value) for value in values]


def as_index(context: Context, value: Value) -> ir.Atom:
    """Convert a value to an int64 index. A larger value saturates, and so stays out of range."""
    number = as_number(context, value)
    if number.type.kind not in "iu" and not (number.type.weak and number.type.kind == "b"):
        cure = "Use `//` to divide, or convert with int(...)."
        raise Diagnostic(f"an integer is needed here, not {describe(number)}. {cure}")
    if number.constant is not None:
        return integer(max(INT64.lowest, min(int(number.constant), INT64.highest)))
    if number.is_unsigned:
        is_past = promotion.is_past_int64(context, number)
        return context.emit("select", is_past, INT64.highest, number.atom)
    if number.type.part == UINT64:
        return context.convert(context.emit("minimum", number.atom, INT64.highest), INT64)
    return context.convert(number.atom, INT64)


def as_subscript(context: Context, value: Value) -> ir.Atom:
    if isinstance(value, Number) and value.type.kind == "b":
        raise Diagnostic("NumPy takes a bool index as a mask. Write int(...) round it.")
    return as_index(context, value)


def as_constant(context: Context, value: Value, what: str) -> int:
    """Return an integer that has to be known while compiling. An argument is compiled in."""
    if (number := lengths.constant(context, as_index(context, value))) is None:
        raise Diagnostic(
            f"{what} has to be known while compiling. Make it of constants, shapes and integer "
            "arguments, and not of ids or the elements of arrays."
        )
    return number


def as_int64(context: Context, value: Value) -> ir.Atom:
    """Convert an operand of a function such as `math.gcd` to int64. It is an error if too large."""
    number = as_number(context, value)
    if number.type.is_python_int and number.constant is not None:
        number = promotion.as_operand(context, number, PYTHON_INT)
    elif number.type.part == UINT64:
        bits = promotion.cast(context, number, PYTHON_INT).atom
        number = Number(PYTHON_INT, (bits,), is_unsigned=ir.Constant(True, BOOL))
    return as_index(context, promotion.signed(context, number))


def checked_index(
    context: Context, index: ir.Atom, length: ir.Atom, failure: ir.Failure
) -> ir.Atom:
    """Return an index with a negative value counted from the end. In checked kernels, check it."""
    target = ir.Variable("index", INT64)
    context.add(ir.Index(target, index, length, failure if context.signature.checked else None))
    return target


def tuple_item(context: Context, value: Tuple | Vector, index: ir.Atom) -> Value:
    count = len(value.items)
    if not count or (isinstance(index, ir.Constant) and not -count <= index.value < count):
        raise Diagnostic(f"this index is out of range for {describe(value)}.")
    if isinstance(index, ir.Constant):
        return value.items[int(index.value)]
    if (known := lengths.captured_constant(context, index)) is not None and len(
        set(map(outline, value.items))
    ) > 1:
        return tuple_item(context, value, integer(known))
    failure = context.failure(IndexError, "index {value} is out of bounds for a tuple of {limit}")
    return joins.pick(context, value.items, checked_index(context, index, integer(count), failure))


def subscript(context: Context, view: View, subscripts: Sequence[Subscript]) -> View:
    """Return the view that indices and slices select. A single element is a 0-d view."""
    axis = 0
    for each in expanded(view, len(view.shape), subscripts):
        if isinstance(each, Slice):
            view = view if each is EVERYTHING else _slice(context, view, axis, each)
            axis += 1
        elif is_none(each):
            view = _with_new_axis(view, axis)
            axis += 1
        else:
            index, failure = as_subscript(context, each), index_failure(context, view, axis)
            view = drop_axis(
                context, view, axis, checked_index(context, index, view.shape[axis], failure)
            )
    return view


def expanded(
    owner: Value, rank: int, subscripts: Sequence[Subscript], *, to_the_end: bool = False
) -> list[Subscript]:
    """Replace `...` by as many whole slices as it stands for. `to_the_end` implies one."""
    ellipses = sum(map(is_ellipsis, subscripts))
    new_axes = sum(not isinstance(each, Slice) and is_none(each) for each in subscripts)
    spare = rank - (len(subscripts) - ellipses - new_axes)
    if spare < 0 or ellipses > 1:
        raise Diagnostic(f"{len(subscripts)} indices are too many for {describe(owner)}.")
    parts = ([EVERYTHING] * spare if is_ellipsis(each) else [each] for each in subscripts)
    return [each for part in parts for each in part] + [EVERYTHING] * spare * (
        to_the_end and not ellipses
    )


def is_ellipsis(subscript: Subscript) -> bool:
    return isinstance(subscript, Static) and subscript.object is Ellipsis


def index_failure(context: Context, view: View, axis: int) -> ir.Failure:
    """Return the `IndexError` for an index on this axis, with the array's name and shape."""
    source = view.sources[0]
    buffer, whole = source.buffer, source.buffer.shape[source.axes[axis]]
    is_given = isinstance(whole, ir.Input)  # false for an axis inside a record's field
    names = [each.buffer.name for each in view.sources]
    names = list(dict.fromkeys(name.partition("['")[0] if is_given else name for name in names))
    subject = " or ".join(f"`{name}`" for name in names).replace("{", "{{").replace("}", "}}")
    shape = tuple(length.key for length in buffer.shape if isinstance(length, ir.Input))
    shown = "{shape}"
    if buffer.space != "global":
        shown = str(tuple(getattr(each, "value", 0) for each in buffer.shape[: len(source.starts)]))
    if len(names) > 1 or (shape and not is_given):
        place = f"axis {axis} of {subject}, of length {{limit}}"
    elif view.shape[axis] == whole:
        place = f"axis {source.axes[axis]} of {subject}, whose shape is {shown}"
    else:
        place = f"a slice of length {{limit}} of {subject}, whose shape is {shown}"
    message = f"index {{value}} is out of bounds for {place}"
    return context.failure(IndexError, message)._replace(shape=shape)


def drop_axis(context: Context, view: View, axis: int, index: ir.Atom) -> View:
    """Return the view at `index` along one axis, without a check. The index must be in range."""
    sources = []
    for source in view.sources:
        moved = _moved(context, source, axis, index)
        sources.append(
            moved._replace(axes=_without(source.axes, axis), steps=_without(source.steps, axis))
        )
    return view._replace(shape=_without(view.shape, axis), sources=tuple(sources))


def at(context: Context, view: View, indices: Iterable[ir.Atom]) -> View:
    """Return the view at these indices of its first axes, without a check."""
    for index in indices:
        view = drop_axis(context, view, 0, index)
    return view


def permuted(view: View, order: Sequence[int]) -> View:
    def turned(items: tuple[Item, ...]) -> tuple[Item, ...]:
        return tuple(items[each] for each in order)

    sources = [
        each._replace(axes=turned(each.axes), steps=turned(each.steps)) for each in view.sources
    ]
    return view._replace(shape=turned(view.shape), sources=tuple(sources))


def split(
    context: Context, row: View, shape: tuple[ir.Atom, ...], strides: Sequence[ir.Atom]
) -> View:
    """Return a 1-D view with several axes. `strides` count its elements."""
    sources = [
        each._replace(
            axes=each.axes * len(shape),
            steps=tuple(context.emit("multiply", stride, *each.steps) for stride in strides),
        )
        for each in row.sources
    ]
    return row._replace(shape=shape, sources=tuple(sources))


def _with_new_axis(view: View, axis: int) -> View:
    """The new axis runs along the buffer's first, with a step of 0."""
    if not all(each.starts for each in view.sources):
        raise Diagnostic("None cannot add an axis to a 0-d array. Write np.array([a[()]]).")

    def added(items: tuple[Item, ...], item: Item) -> tuple[Item, ...]:
        return (*items[:axis], item, *items[axis:])

    sources = [
        e._replace(axes=added(e.axes, 0), steps=added(e.steps, integer(0))) for e in view.sources
    ]
    return view._replace(shape=added(view.shape, integer(1)), sources=tuple(sources))


def sliced(context: Context, whole: ir.Atom, bounds: Slice) -> tuple[ir.Atom, ir.Atom, ir.Atom]:
    """Return the first index, the step and the length of a slice of an axis."""
    if bounds is EVERYTHING:
        return integer(0), integer(1), whole
    step = integer(1) if is_none(bounds.step) else nonzero_step(context, bounds.step, "slice")
    start, stop = (None if is_none(end) else as_index(context, end) for end in bounds[:2])
    if isinstance(whole, ir.Constant) and not any(
        isinstance(e, ir.Variable) for e in (start, stop, step)
    ):
        places = range(int(whole.value))[
            slice(*(getattr(e, "value", None) for e in (start, stop, step)))
        ]
        return integer(places[0] if places else 0), step, integer(len(places))
    ends: list[ir.Atom] = []
    for index, forward, backward in (start, 0, INT64.highest), (stop, INT64.highest, INT64.lowest):
        if index is None:
            index = context.emit(
                "select", context.emit("less", 0, step), integer(forward), backward
            )
        routine = routines.slice_end if ends else routines.slice_start
        ends.append(integer_routine(context, routine, index, whole, step))
    length = integer_routine(context, routines.range_length, *ends, step)
    if isinstance(length, ir.Variable):
        context.slices[length] = SliceFacts(whole, start, stop, step)
    if isinstance(start, ir.Variable):
        context.slice_starts[ends[0]] = length
    return ends[0], step, length


def _slice(context: Context, view: View, axis: int, bounds: Slice) -> View:
    start, step, length = sliced(context, view.shape[axis], bounds)
    sources = []
    for source in view.sources:
        steps = _with(source.steps, axis, context.emit("multiply", source.steps[axis], step))
        sources.append(_moved(context, source, axis, start)._replace(steps=steps))
    return view._replace(shape=_with(view.shape, axis, length), sources=tuple(sources))


def nonzero_step(context: Context, value: Value, owner: str) -> ir.Atom:
    step = as_index(context, value)
    message = f"the step of a {owner} must not be zero"
    if step == integer(0):
        raise Diagnostic(message + ".")
    if isinstance(step, ir.Variable) and context.signature.checked:
        context.fail_if(
            context.emit("equal", step, 0), context.failure(ValueError, message), step, step
        )
    return step


def integer_routine(context: Context, routine: object, *atoms: ir.Atom) -> ir.Atom:
    """Inline a function from `routines.py` on int64 atoms, and return its int64 result."""
    result = as_number(context, context.inline(routine, *map(python_int, atoms)))
    return promotion.cast(context, result, PYTHON_INT).atom


def _moved(context: Context, source: Source, axis: int, index: ir.Atom) -> Source:
    """Return the source with its start moved `index` steps along one axis of the view."""
    place = source.axes[axis]
    start = context.emit(
        "add", source.starts[place], context.emit("multiply", index, source.steps[axis])
    )
    return source._replace(starts=_with(source.starts, place, start))


def load(context: Context, element: View) -> Number:
    type = NumberType(element.dtype)

    def load_from(source: Source) -> Value:
        parts = []
        for indices in _part_indices(element, source):
            target = ir.Variable(source.buffer.name, source.buffer.type)
            context.add(ir.Load(source.buffer, indices, target))
            if type.is_half:
                parts.append(halves.from_bits(context, target, type.dtype))
                if context.is_differentiated:
                    like = ir.Variable(source.buffer.name, type.part)
                    context.add(ir.Load(halves.widened(context, source.buffer), indices, like))
                    parts[-1] = context.differentiate_as(parts[-1], like)
            else:
                parts.append(context.emit("not_equal", target, 0) if type.kind == "b" else target)
        return Number(type, tuple(parts))

    return as_number(context, for_chosen_source(context, element, load_from))


def store(context: Context, element: View, value: Value) -> None:
    number = promotion.cast(context, as_number(context, value), NumberType(element.dtype))
    parts = number.parts
    if is_half(element.dtype):
        parts = (halves.to_bits(context, parts[0], element.dtype),)

    def store_to(source: Source) -> Value:
        check_writable(context, source.buffer)
        for indices, part in zip(_part_indices(element, source), parts, strict=True):
            context.add(ir.Store(source.buffer, indices, context.convert(part, source.buffer.type)))
            if context.is_differentiated and number.type.is_half:
                context.add(ir.Store(halves.widened(context, source.buffer), indices, number.atom))
        return NONE

    for_chosen_source(context, element, store_to)


def check_writable(context: Context, buffer: ir.Buffer) -> None:
    if reason := context.read_only.get(buffer):
        raise Diagnostic(f"this writes to `{buffer.name}`, {reason}")


def _part_indices(element: View, source: Source) -> list[tuple[ir.Atom, ...]]:
    if element.dtype.kind == "c":
        return [(*source.starts, integer(part)) for part in (0, 1)]
    return [source.starts]


def for_chosen_source(context: Context, view: View, action: Callable[[Source], Value]) -> Value:
    """Emit `action` for each source of a view, under a branch that picks the right one."""

    def among(numbers: range) -> Value:
        if len(numbers) == 1:
            return action(view.sources[numbers[0]])
        if len(numbers) > joins.LONGEST_NESTED_CHAIN:
            cut = len(numbers) // 2
            is_before = context.emit("less", view.selector, numbers[cut])
        else:
            cut, is_before = 1, context.emit("equal", view.selector, numbers[0])
        return joins.choose(
            context, is_before, lambda: among(numbers[:cut]), lambda: among(numbers[cut:])
        )

    return among(range(len(view.sources)))


def _with(atoms: tuple[ir.Atom, ...], place: int, atom: ir.Atom) -> tuple[ir.Atom, ...]:
    return (*atoms[:place], atom, *atoms[place + 1 :])


def _without(items: tuple[Item, ...], place: int) -> tuple[Item, ...]:
    return items[:place] + items[place + 1 :]
