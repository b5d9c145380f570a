"""Finds out what can be known of a length while compiling.

A length is *known* if it is the same in every launch that uses this code. That may take compiling
in a size of the present launch, so that a launch with another size compiles the kernel again. A
length is *likely* if it is that of a slice such as `a[i - 1 : i + 2]` away from the ends.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from hetero.compiler.frontend.core.context import Context, SliceFacts
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.operations import constant as typed_constant
from hetero.compiler.ir.operations import fold
from hetero.compiler.ir.types import INT64
from hetero.compiler.kernel_ir import SizeTest

LONGEST_SIDE = 16  # of an array in registers
MOST_IN_REGISTERS = 64  # elements
MOST_IN_MEMORY = 4096
# A slice of an axis up to this long has that length compiled in, and so the strides too.
_LONGEST_FIXED_AXIS = 32
_WIDEST_WINDOW = 128  # unless it slides, a longer slice is a row, whose loop can be shared out
_DEEPEST_SUM = 12
_CLAMPS = ("minimum", "maximum", "select")

Shape = tuple[ir.Atom, ...]


def numbers_in(shape: Sequence[ir.Atom]) -> tuple[int, ...] | None:
    """Return a shape as Python ints, or None if it is not constant."""
    numbers = tuple(int(each.value) for each in shape if isinstance(each, ir.Constant))
    return numbers if len(numbers) == len(shape) else None


def peek(context: Context, atom: ir.Atom) -> tuple[ir.Constant, set[ir.Input]] | None:
    """Return the value in the present launch, and the inputs that decide it, if only they do."""
    sizes, inputs, values = context.arguments.sizes, set[ir.Input](), dict[ir.Atom, ir.Atom]()

    def value_of(atom: ir.Atom) -> ir.Atom:
        if isinstance(atom, ir.Input) and atom.key in sizes and not atom.type.is_float:
            inputs.add(atom)
            return typed_constant(sizes[atom.key], atom.type)
        if atom not in values and atom in context.definitions:
            operation, operands = context.definitions[atom]
            values[atom] = fold(operation, list(map(value_of, operands)), atom.type) or atom
        return values.get(atom, atom)

    return (found, inputs) if isinstance(found := value_of(atom), ir.Constant) else None


def constant(context: Context, atom: ir.Atom, most: float = float("inf")) -> int | None:
    """Return an integer that has to be a constant, and compile in the arguments that decide it.

    The result is None if it depends on data or on ids, or if it is above `most`.
    """
    if isinstance(atom, ir.Constant):
        return int(atom.value)
    if not (found := peek(context, atom)) or found[0].value > most:
        return None
    context.fixed |= {each.key: int(context.arguments.sizes[each.key]) for each in found[1]}
    return int(found[0].value)


def captured_constant(context: Context, atom: ir.Atom) -> int | None:
    """Return an integer that would be a constant, had its captures not been made arguments."""
    found = peek(context, atom) if context.changing else None
    return constant(context, atom) if found and found[1] <= context.changing else None


def _ask(context: Context, test: SizeTest) -> bool:
    return context.answers.setdefault(test, test.answer(context.arguments.sizes))


def _is_axis(atom: ir.Atom) -> bool:
    return isinstance(atom, ir.Input) and atom.key.startswith("shape")


def known(context: Context, length: ir.Atom, most: int = LONGEST_SIDE) -> int | None:
    """Return a length as a number, or None. An axis is compiled in only if it is at most `most`."""
    if isinstance(length, ir.Constant):
        return int(length.value)
    if isinstance(length, ir.Input):
        if length.key in context.fixed:
            return context.fixed[length.key]
        is_short = _is_axis(length) and not _ask(context, SizeTest(length.key, most))
        return constant(context, length) if is_short else None
    if facts := context.slices.get(length):
        return _of_slice(context, facts, most)
    counts = {known(context, each, most) for each in context.alternatives.get(length, ())}
    return counts.pop() if len(counts) == 1 else None


def _of_slice(context: Context, facts: SliceFacts, most: int) -> int | None:
    whole, *ends = facts
    if whole is None or any(isinstance(each, ir.Variable) for each in ends):
        return None
    start, stop, step = (getattr(each, "value", None) for each in ends)
    bounds, reach = slice(start, stop, step), abs(start or 0) + abs(stop or 0) + 1
    if reach > ir.LONGEST_AXIS // 4:
        return None
    longest = len(range(ir.LONGEST_AXIS)[bounds])
    is_settled = longest == len(range(ir.LONGEST_AXIS // 2)[bounds])  # as in `a[:3]`, not `a[3:]`
    if is_settled and longest > most:
        count = known(context, whole, most)
        return None if count is None else len(range(count)[bounds])
    limit = max(reach, _LONGEST_FIXED_AXIS) if is_settled else reach + most * abs(step or 1)
    if (count := known(context, whole, limit)) is not None:
        return len(range(count)[bounds])
    return longest if is_settled and _is_axis(whole) else None


def resolved(context: Context, shape: Shape) -> Shape:
    """Return a shape with a constant for each length that is known."""
    counts = [known(context, each) for each in shape]
    return tuple(e if n is None else integer(n) for e, n in zip(shape, counts, strict=True))


def likely(context: Context, length: ir.Atom) -> int | None:
    """Guess a length. The code that relies on the guess has to test it."""
    if (count := known(context, length)) is not None:
        return count
    if span := usual_span(context, length):
        return span.length
    earlier = (context.guesses.get(length), *context.alternatives.get(length, ()))
    return next(filter(None, (likely(context, each) for each in earlier if each)), None)


class UsualSlice(NamedTuple):
    """A slice's length and first index where no end of its axis cuts it short."""

    length: int  # in the present launch
    start: ir.Atom
    inputs: dict[ir.Input, int]  # how much the length grows with each of these


def usual_span(context: Context, length: ir.Atom) -> UsualSlice | None:
    spans = (each for each in _spans(context, length) if not each.inputs)
    return min(spans, key=lambda each: each.length, default=None)


def window(context: Context, length: ir.Atom) -> UsualSlice | None:
    """Like `usual_span`, but the length may depend on arguments, as in `a[i - r : i + r]`."""
    moving = (each for each in _spans(context, length) if not peek(context, each.start))
    return usual_span(context, length) or next(moving, None)


def usual(context: Context, length: ir.Atom) -> ir.Atom:
    """Return the length that most work-items have if this is a window's, and else `length`."""
    span, ids = window(context, length), [axis.id for axis in context.axes]
    slides = span and any(abs(terms(context, span.start)[each]) == 1 for each in ids)
    widest = ir.LONGEST_AXIS if slides else _WIDEST_WINDOW
    if (count := likely(context, length)) is not None:
        return integer(count) if 0 < count <= widest else length
    if not span or span.length > widest or context.slices[length].step != integer(1):
        return length
    pairs, sizes = span.inputs.items(), context.arguments.sizes
    rest = span.length - sum(weight * int(sizes[each.key]) for each, weight in pairs)
    parts = [context.emit("multiply", context.convert(each, INT64), n) for each, n in pairs]
    return context.chain("add", [*parts, integer(rest)])


def written_with(context: Context, length: ir.Atom, count: ir.Atom) -> Shape | None:
    """If this is the length of `a[k : k + count]`, return `len(a)`, `k` and `k + count`."""
    facts = context.slices.get(length)
    if not (facts and facts.stop and facts.step == integer(1)):
        return None
    start, rest = facts.start or integer(0), terms(context, facts.stop)
    for each in (start, count):
        rest.subtract(terms(context, each))
    return None if any(rest.values()) else (facts.whole, start, facts.stop)


def _spans(context: Context, length: ir.Atom) -> Iterator[UsualSlice]:
    """`a[max(i - 1, 0) : i + 2]` has 3 elements if its start is `i - 1`."""
    facts, sizes = context.slices.get(length), context.arguments.sizes
    if not (facts and facts.stop and isinstance(facts.step, ir.Constant)):
        return
    ends = (_unclamped(context, each) for each in (facts.start or integer(0), facts.stop))
    for start, stop in product(*ends):
        distance = terms(context, stop)
        distance.subtract(terms(context, start))
        others = {key: weight for key, weight in distance.items() if key and weight}
        inputs = {e: n for e, n in others.items() if isinstance(e, ir.Input) and e.key in sizes}
        if len(inputs) == len(others):
            total = distance[None] + sum(n * int(sizes[each.key]) for each, n in inputs.items())
            if count := len(range(0, total, int(facts.step.value))):
                yield UsualSlice(count, start, inputs)


def _unclamped(context: Context, atom: ir.Atom) -> list[ir.Atom]:
    """Return what an end of a slice may be."""
    operation, operands = context.definitions.get(atom, ("", ()))
    if _is_widening(context, atom):
        return _unclamped(context, operands[0])
    if operation not in _CLAMPS:
        return [atom]
    return [each for operand in operands[-2:] for each in _unclamped(context, operand)]


def _is_widening(context: Context, atom: ir.Atom) -> bool:
    operation, operands = context.definitions.get(atom, ("", ()))
    is_whole = operation == "convert" and operands[0].type.is_integer and atom.type.is_integer
    return is_whole and atom.type.holds(operands[0].type.lowest, operands[0].type.highest)


def whole_chunk(context: Context, length: ir.Atom) -> int | None:
    """Return the length of a slice like `a[4 * i : 4 * i + 4]`, if such slices fill their axis."""
    facts, span = context.slices.get(length), usual_span(context, length)
    if not (facts and span and facts.step == integer(1)):
        return None
    if _unclamped(context, facts.start or span.start) != [span.start]:
        return None
    if span.length > LONGEST_SIDE or any(
        e % span.length for e in terms(context, span.start).values()
    ):
        return None
    is_filled = isinstance(whole := facts.whole, ir.Input) and _is_axis(whole)
    test = SizeTest(getattr(whole, "key", ""), span.length, is_multiple=True)
    return span.length if is_filled and span.length > 1 and _ask(context, test) else None


def may_exceed(context: Context, shape: Shape, size: int) -> bool:
    """Return whether this shape may have more than about `size` elements in the present launch."""
    counts = [likely(context, each) for each in shape]
    unknown = [length for length, count in zip(shape, counts, strict=True) if count is None]
    room = size / max(math.prod(filter(None, counts)), 1)
    return room < 1 or any(
        _may_pass(context, e, round(room ** (1 / len(unknown)))) for e in unknown
    )


def _may_pass(context: Context, length: ir.Atom, most: int) -> bool:
    if isinstance(length, ir.Input) and length.key in context.arguments.sizes:
        return _ask(context, SizeTest(length.key, most))
    if (span := window(context, length)) and span.inputs:
        return any(_may_pass(context, each, most) for each in span.inputs)
    if facts := context.slices.get(length):
        return _may_pass(context, facts.whole, most)
    operation, operands = context.definitions.get(length, ("", ()))
    if operation == "multiply":
        return may_exceed(context, operands, most)
    return not isinstance(length, ir.Constant) or length.value > most


def room_for(context: Context, shape: Shape) -> tuple[int, ...] | None:
    """Return the shape of a private array that can hold one of this shape, if there may be one."""
    bounds = [bound(context, each) for each in shape]
    room = tuple(max(each, 1) for each in bounds if each is not None)
    return room if len(room) == len(shape) and math.prod(room) <= MOST_IN_MEMORY else None


def bound(context: Context, length: ir.Atom) -> int | None:
    """Return a number that a length should not pass, or None if there is none within the limit.

    It may be wrong for a slice with odd ends, so code must check it before it fills an array.
    """
    if (count := known(context, length, MOST_IN_REGISTERS)) is not None:
        return count
    if isinstance(length, ir.Input) and _is_axis(length):
        most = 1 << (context.arguments.sizes[length.key] - 1).bit_length()
        most = min(most, 2 * MOST_IN_MEMORY)
        # Both ends are tested, so that a short launch does not get the room of a long one.
        for limit in (most // 2, min(most, MOST_IN_MEMORY)):
            _ask(context, SizeTest(length.key, limit))
        return most if most <= MOST_IN_MEMORY else None
    if facts := context.slices.get(length):
        return _bound_of_slice(context, length, facts)
    if earlier := context.guesses.get(length):
        return bound(context, earlier)
    operation, operands = context.definitions.get(length, ("", ()))
    operands = context.alternatives.get(length) or (operands if operation in _COMBINED else ())
    bounds = [each for each in (bound(context, each) for each in operands) if each is not None]
    if bounds and (len(bounds) == len(operands) or operation == "minimum"):
        return _COMBINED.get(operation, max)(bounds)
    return constant(context, length, MOST_IN_MEMORY)


_COMBINED: dict[str, Callable[[list[int]], int]] = {
    "add": sum, "multiply": math.prod, "minimum": min, "maximum": max,
}  # fmt: skip


def _bound_of_slice(context: Context, length: ir.Atom, facts: SliceFacts) -> int | None:
    """A window's radius is compiled in. The `n` of `a[:n]` is only if the axis is too long."""
    spans = sorted(_spans(context, length), key=lambda each: each.length)
    windows = [each for each in spans if not each.inputs or isinstance(each.start, ir.Variable)]
    if not windows and (most := bound(context, facts.whole)) is not None:
        return most
    for span in windows or spans:
        if span.length <= MOST_IN_MEMORY:
            for each in span.inputs:
                constant(context, each)
            return span.length
    return bound(context, facts.whole)


def terms(context: Context, atom: ir.Atom, depth: int = _DEEPEST_SUM) -> Counter[Hashable]:
    """Return an integer as a sum of multiples of other values, with the constant term under None.

    Equal sums mean equal values. What a difference of two suggests may be wrong if they wrap.
    """
    if isinstance(atom, ir.Constant):
        return Counter({None: int(atom.value)} if not atom.type.is_float else {atom: 1})
    operation, operands = context.definitions.get(atom, ("copy", ()))
    if operation == "copy" or not depth:
        return Counter({atom: 1})
    first, *others = parts = [terms(context, each, depth - 1) for each in operands]
    # Arithmetic in a narrower type may wrap, so a conversion is dropped only from a plain value.
    is_plain = operation == "convert" and first.keys() == {operands[0]} and atom.type.is_integer
    if is_plain and (_is_widening(context, atom) or isinstance(operands[0], ir.Input)):
        return first
    if atom.type.is_integer and operation in ("add", "subtract"):
        (first.subtract if operation == "subtract" else first.update)(*others)
        return first
    for factor, other in (parts, parts[::-1]) if operation == "multiply" else ():
        if set(factor) == {None}:
            return Counter({key: weight * factor[None] for key, weight in other.items()})
    return Counter({(operation, atom.type, *(frozenset(each.items()) for each in parts)): 1})
