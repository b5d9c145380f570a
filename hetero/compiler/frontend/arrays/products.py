"""Sums of products: `@`, `np.dot` and `np.einsum`."""

import re
from functools import partial, reduce

import numpy as np

from hetero.compiler.frontend.aggregates import views
from hetero.compiler.frontend.arrays import elements, elementwise, reductions
from hetero.compiler.frontend.arrays.elements import Indices, Operand
from hetero.compiler.frontend.builtins import functions
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Handler, Number, Value
from hetero.compiler.frontend.numbers import arithmetic, promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.signature import NumberType

_SUBSCRIPTS = re.compile(r"([a-zA-Z,]*)(->[a-zA-Z]*)?")


def _common_type(context: Context, *arrays: Operand) -> NumberType:
    return promotion.promoted(context, [Number(elements.type_of(each), ()) for each in arrays])


def _product(context: Context, type: NumberType, *numbers: Number) -> Number:
    """Multiply in the type in which the sum is taken."""
    working = promotion.working_type(type)
    wide = [e if e.type == working else promotion.cast(context, e, working) for e in numbers]
    return reduce(
        lambda *pair: views.as_number(context, arithmetic.operate(context, "multiply", *pair)), wide
    )


def matmul(context: Context, a: Value, b: Value, /) -> Value:
    """NumPy has no `@` for bfloat16, so that gives float32."""
    arrays = [elements.as_array(context, each) for each in (a, b)]
    type = _common_type(context, *arrays)
    wide = promotion.working_type(type) if type.dtype.name == "bfloat16" else type
    return _multiplied(context, wide, *arrays)


def _multiplied(context: Context, type: NumberType, a: Value, b: Value) -> Value:
    first, second = elements.operand(context, a), elements.operand(context, b)
    left, right = elements.shape_of(first), elements.shape_of(second)
    if not (left and right):
        raise Diagnostic("`@` needs two arrays. To scale one by a number, use `*`.")
    depths = left[-1], right[-min(len(right), 2)]
    if all(isinstance(each, ir.Constant) for each in depths) and depths[0] != depths[1]:
        shapes = " and ".join(map(elements.shown, (left, right)))
        raise Diagnostic(f"`@` needs axes of one length where they meet, not the shapes {shapes}.")
    depth = elements.matched(context, *depths)
    batch = elementwise.broadcast(context, left[:-2], right[:-2])
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    first = elementwise.for_reuse(context, first) if columns else first
    second = elementwise.for_reuse(context, second) if rows else second
    from_left = elementwise.stretched(context, first, batch + left[-2:])
    from_right = elementwise.stretched(context, second, batch + right[-2:])

    def term(at: Indices, inner: Indices) -> Number:
        end = len(batch) + len(rows)
        pair = from_left(at[:end] + inner), from_right(at[: len(batch)] + inner + at[end:])
        return _product(context, type, *pair)

    return reductions.summed(context, type, batch + rows + columns, (depth,), term)


def dot(context: Context, a: Value, b: Value, /) -> Value:
    first, second = elements.as_array(context, a), elements.as_array(context, b)
    ranks = len(elements.shape_of(first)), len(elements.shape_of(second))
    if not min(ranks):
        return elementwise.elementwise(
            context, partial(functions.HANDLERS[np.multiply], context), first, second
        )
    if ranks[1] > 2 and ranks[0] > 1:
        raise Diagnostic("np.dot takes a second array of one or two axes here. Use `@`.")
    return _multiplied(context, _common_type(context, first, second), first, second)


def _einsum(context: Context, subscripts: Value, /, *values: Value) -> Value:
    arrays = [elementwise.for_reuse(context, elements.operand(context, each)) for each in values]
    shapes = list(map(elements.shape_of, arrays))
    words, kept = _letters(subscripts, list(map(len, shapes)))
    axes = list(zip("".join(words), (each for shape in shapes for each in shape), strict=True))
    lengths = {e: elements.matched(context, *(n for k, n in axes if k == e)) for e, _ in axes}
    others, type = [each for each in lengths if each not in kept], _common_type(context, *arrays)

    def term(at: Indices, inner: Indices) -> Number:
        index = dict(zip([*kept, *others], at + inner, strict=True))
        places = (tuple(index[letter] for letter in word) for word in words)
        return _product(context, type, *map(partial(elements.element, context), arrays, places))

    shape, over = (tuple(lengths[each] for each in letters) for letters in (kept, others))
    if len(values) == 1 and not over and elements.is_array(only := values[0]):  # a view, in NumPy
        return elements.rearranged(
            context, only, shape, lambda at: tuple(at[kept.index(each)] for each in words[0])
        )
    return reductions.summed(context, type, shape, over, term)


def _letters(subscripts: Value, ranks: list[int]) -> tuple[list[str], str]:
    """Return the letters of each operand's axes, and those of the result's."""
    if found := _SUBSCRIPTS.fullmatch(str(getattr(subscripts, "object", "?")).replace(" ", "")):
        given, words = found[1].replace(",", ""), found[1].split(",")
        kept = (
            found[2][2:] if found[2] else "".join(e for e in sorted(given) if given.count(e) == 1)
        )
        if list(map(len, words)) == ranks and len(set(kept) & set(given)) == len(kept):
            return words, kept
    raise Diagnostic(
        'np.einsum takes a constant such as "ij,j->i", with a letter for each axis and no "...".'
    )


HANDLERS: dict[object, Handler] = {
    np.matmul: matmul,
    np.linalg.matmul: matmul,
    np.dot: dot,
    np.einsum: _einsum,
}
