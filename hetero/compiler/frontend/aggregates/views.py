"""Indexing: views of arrays, and the loads and stores that go through them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Number,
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
from hetero.compiler.frontend.numbers import promotion, routines
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import BOOL, INT64, UINT64
from hetero.compiler.signature import PYTHON_INT, NumberType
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
    if isinstance(value, View) and not value.shape:
        return load(context, value)
    cure = "Kernels compute on one element at a time: index it first."
    if isinstance(value, Tuple) and value.is_id:
        cure = NUMBA_HINT
    elif isinstance(value, Vector):
        cure = "Use its .sum(), .any() or .all(), or index it first."
    elif isinstance(value, Record):
        cure = "Pick one of its fields."
    elif isinstance(value, Static) and callable(value.object):
        cure = "Call it, with ()."
    elif not isinstance(value, View | Tuple):
        cure = "If it comes from a helper, make every path return a number."
    raise Diagnostic(f"a number is needed here, not {describe(value)}. {cure}")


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
    failure = context.failure(IndexError, "index {value} is out of bounds for a tuple of {limit}")
    return joins.pick(context, value.items, checked_index(context, index, integer(count), failure))


def subscript(context: Context, view: View, subscripts: Sequence[Subscript]) -> View:
    """Return the view that indices and slices select. A single element is a 0-d view."""
    axis = 0
    for each in _expand(view, subscripts):
        if isinstance(each, Slice):
            view = view if each is EVERYTHING else _slice(context, view, axis, each)
            axis += 1
            continue
        if isinstance(each, Number) and each.type.kind == "b":
            raise Diagnostic("NumPy takes a bool index as a mask. Write int(...) round it.")
        failure = _index_failure(context, view, axis)
        index = checked_index(context, as_index(context, each), view.shape[axis], failure)
        view = drop_axis(context, view, axis, index)
    return view


def _expand(view: View, subscripts: Sequence[Subscript]) -> list[Subscript]:
    """Replace `...` by as many whole slices as it stands for."""
    if any(not isinstance(each, Slice) and is_none(each) for each in subscripts):
        raise Diagnostic(
            "None cannot add an axis in a kernel. Reshape the array before the launch."
        )
    given = [each for each in subscripts if not is_ellipsis(each)]
    spare = len(view.shape) - len(given)
    if spare < 0 or len(subscripts) - len(given) > 1:
        raise Diagnostic(f"{len(subscripts)} indices are too many for {describe(view)}.")
    return [
        part
        for each in subscripts
        for part in ([EVERYTHING] * spare if is_ellipsis(each) else [each])
    ]


def is_ellipsis(subscript: Subscript) -> bool:
    return isinstance(subscript, Static) and subscript.object is Ellipsis


def _index_failure(context: Context, view: View, axis: int) -> ir.Failure:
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
    return ir.Failure(IndexError, message, context.position, shape)


def drop_axis(context: Context, view: View, axis: int, index: ir.Atom) -> View:
    """Return the view at `index` along one axis, without a check. The index must be in range."""
    sources = []
    for source in view.sources:
        moved = _moved(context, source, axis, index)
        sources.append(
            moved._replace(axes=_without(source.axes, axis), steps=_without(source.steps, axis))
        )
    return view._replace(shape=_without(view.shape, axis), sources=tuple(sources))


def transposed(view: View) -> View:
    sources = [each._replace(axes=each.axes[::-1], steps=each.steps[::-1]) for each in view.sources]
    return view._replace(shape=view.shape[::-1], sources=tuple(sources))


def _slice(context: Context, view: View, axis: int, bounds: Slice) -> View:
    step = integer(1) if is_none(bounds.step) else nonzero_step(context, bounds.step, "slice")
    length = view.shape[axis]
    ends, given = [], [None if is_none(end) else as_index(context, end) for end in bounds[:2]]
    for index, forward, backward in (
        (given[0], 0, INT64.highest),
        (given[1], INT64.highest, INT64.lowest),
    ):
        if index is None:
            index = context.emit(
                "select", context.emit("less", 0, step), integer(forward), backward
            )
        ends.append(integer_routine(context, routines.slice_end, index, length, step))
    length = integer_routine(context, routines.range_length, *ends, step)
    context.slices[length] = (view.shape[axis], *given, step)
    sources = []
    for source in view.sources:
        steps = _with(source.steps, axis, context.emit("multiply", source.steps[axis], step))
        sources.append(_moved(context, source, axis, ends[0])._replace(steps=steps))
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
            parts.append(context.emit("not_equal", target, 0) if type.kind == "b" else target)
        return Number(type, tuple(parts))

    return as_number(context, for_chosen_source(context, element, load_from))


def store(context: Context, element: View, value: Value) -> None:
    parts = promotion.cast(context, as_number(context, value), NumberType(element.dtype)).parts

    def store_to(source: Source) -> Value:
        for indices, part in zip(_part_indices(element, source), parts, strict=True):
            context.add(ir.Store(source.buffer, indices, context.convert(part, source.buffer.type)))
        return NONE

    for_chosen_source(context, element, store_to)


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
