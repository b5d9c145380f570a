"""Products of arrays. Each is a sum of broadcast products, for which the compiler makes tiles."""

import string
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from hetero.arrays.array import Array
from hetero.compiler.signature import is_half
from hetero.expressions import conversion
from hetero.expressions.building import apply
from hetero.expressions.conversion import arrays, asarray, delivered, rearranged
from hetero.expressions.operations import Dtype, ElementFormula, element_formula, spelling
from hetero.functions import joining, views
from hetero.functions.reducing import reduced
from hetero.runtime.memory.storage import Region, contents_of, region_of

Labels = Sequence[Hashable]  # a name for each axis


@lru_cache(maxsize=1024)
def _arrangement(kept: Labels, *given: Labels) -> tuple[Any, ...]:
    """The axes to sum over, and for each operand, where its own axes go."""
    every = [*dict.fromkeys([*kept, *(label for each in given for label in each)])]
    orders = (tuple(own.index(e) if e in own else None for e in every) for own in given)
    return tuple(range(len(kept), len(every))), *orders


def _arranged(x: Array, axes: tuple[int | None, ...]) -> Any:
    is_same = axes[len(axes) - x.ndim :] == tuple(range(x.ndim))  # broadcasting adds the others
    return contents_of(x if is_same else rearranged(x, axes, is_part=True))


def contracted(first: Array, second: Array, own: Labels, other: Labels, kept: Labels) -> Array:
    """Sum the products over all labels but the `kept` ones. The products are never stored."""
    summed, left, right = _arrangement(kept, own, other)
    dtype = first.dtype if first.dtype == second.dtype else conversion.common_type([first, second])
    wide = np.dtype(np.float32) if is_half(dtype) and summed else dtype
    operands = _arranged(first, left), _arranged(second, right)
    result = apply(_multiplication(wide), operands, is_part=bool(summed))
    if summed:
        result = reduced(np.add, result, summed, wide, is_product=True)
    for each in (contents_of(first), contents_of(second)):
        if type(each) is Region and each.storage.is_shared:  # another library could write it
            region_of(result)
    return result if wide == dtype else asarray(result, dtype)


@cache
def _multiplication(dtype: Dtype) -> ElementFormula:
    if dtype.names:
        raise TypeError("records cannot be multiplied. Pass a field: a['x'].")
    return element_formula(f"{spelling(dtype)}({{0}}) * {spelling(dtype)}({{1}})", dtype, 2)


def _check_lengths(name: str, first: Array, second: Array, own: Any, other: Any) -> None:
    if own != other:
        raise ValueError(
            f"{name} cannot multiply shapes {first.shape} and {second.shape}: the lengths to sum "
            f"over are {own} and {other}."
        )


@lru_cache(maxsize=256)
def _matmul_labels(rank: int, other_rank: int) -> tuple[Labels, Labels, Labels]:
    if not (rank and other_rank):
        raise ValueError("matmul does not take a single number. Use * for that.")
    rows, columns = ("i",) * (rank > 1), ("j",) * (other_rank > 1)
    own, other = (*range(2 - rank, 0), *rows, "k"), (*range(2 - other_rank, 0), "k", *columns)
    return own, other, (*range(2 - max(rank, other_rank), 0), *rows, *columns)


def matmul(x1: Any, x2: Any, /, out: Any = None) -> Array:
    first, second = arrays(x1, x2)
    labels = _matmul_labels(first.ndim, second.ndim)
    _check_lengths("matmul", first, second, first.shape[-1], second.shape[-min(second.ndim, 2)])
    return delivered(contracted(first, second, *labels), out, "same_kind")


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = arrays(a, b)
    ours, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    _check_lengths("tensordot", a, b, [a.shape[k] for k in ours], [b.shape[k] for k in theirs])
    other = tuple(ours[theirs.index(k)] if k in theirs else a.ndim + k for k in range(b.ndim))
    kept = tuple(each for each in (*range(a.ndim), *other) if each not in ours)
    return contracted(a, b, tuple(range(a.ndim)), other, kept)


def dot(a: Any, b: Any, out: Any = None) -> Array:
    a, b = arrays(a, b)
    if 0 < a.ndim <= 2 and 0 < b.ndim <= 2:
        return matmul(a, b, out)
    return delivered(tensordot(a, b, (-1, -min(b.ndim, 2)) if a.ndim and b.ndim else 0), out)


def inner(a: Any, b: Any, /) -> Array:
    a, b = arrays(a, b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def _flat(x: Array) -> Array:
    return x if x.ndim == 1 else x.reshape(-1)


def outer(a: Any, b: Any, out: Any = None) -> Array:
    a, b = arrays(a, b)
    return delivered(tensordot(_flat(a), _flat(b), 0), out)


def _conjugate(x: Array) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def vdot(a: Any, b: Any, /) -> Array:
    a, b = arrays(a, b)
    if a.shape != b.shape:
        a, b = _flat(a), _flat(b)
    return tensordot(_conjugate(a), b, a.ndim)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    first, second = arrays(x1, x2)
    labels = []
    for each in (first, second):
        labels.append([*range(1 - each.ndim, 0)])
        labels[-1].insert(normalize_axis_index(axis, each.ndim), 0)
    _check_lengths("vecdot", first, second, first.shape[axis], second.shape[axis])
    kept = tuple(range(1 - max(first.ndim, second.ndim), 0))
    return contracted(_conjugate(first), second, tuple(labels[0]), tuple(labels[1]), kept)


def kron(a: Any, b: Any) -> Array:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = (conversion.array(each, copy=None, ndmin=rank) for each in arrays(a, b))
    evens, odds = tuple(range(0, 2 * rank, 2)), tuple(range(1, 2 * rank, 2))
    shape = np.multiply(a.shape, b.shape).astype(int).tolist()
    return contracted(a, b, evens, odds, tuple(range(2 * rank))).reshape(shape)


def cross(a: Any, b: Any, *, axis: int = -1) -> Array:
    first, second = (views.unstack(each, axis=axis) for each in arrays(a, b))
    if (len(first), len(second)) != (3, 3):
        raise ValueError("cross takes vectors of three elements.")
    parts = [first[k - 2] * second[k - 1] - first[k - 1] * second[k - 2] for k in range(3)]
    return joining.stack(parts, axis)


def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = map(views.atleast_1d, arrays(a, v))
    if a.ndim > 1 or v.ndim > 1 or not (a.size and v.size):
        raise ValueError(f"it takes two vectors with elements, not shapes {a.shape} and {v.shape}.")
    if len(v) > len(a):
        return _conjugate(correlate(v, a, mode))[::-1]  # type: ignore[no-any-return]
    widths = {"valid": 0, "same": (len(v) // 2, (len(v) - 1) // 2), "full": len(v) - 1}
    if mode not in widths:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}.")
    padded = a if mode == "valid" else joining.pad(a, widths[mode])
    return matmul(views.sliding_window_view(padded, len(v)), _conjugate(v))


def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    shorter, longer = sorted(map(views.atleast_1d, arrays(v, a)), key=len)
    return correlate(longer, _conjugate(shorter[::-1]), mode)


def einsum(
    subscripts: str, *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = None
) -> Array:
    """Like NumPy's. It always multiplies the operands two at a time, in a good order."""
    given = [asarray(each, dtype) for each in arrays(*operands)]
    outlines = [np.broadcast_to(False, each.shape) for each in given]
    path = np.einsum_path(subscripts, *outlines, optimize=("greedy", 2**62))[0][1:]
    inputs, kept = _labels_in(subscripts.replace(" ", ""), given)
    terms = [_without_repeats(*each) for each in zip(given, inputs, strict=True)]
    for places in path:
        (result, own), *others = [terms.pop(place) for place in sorted(places, reverse=True)]
        while others:
            second, other = others.pop()
            needed = {*kept, *(label for _, labels in terms + others for label in labels)}
            labels = tuple(sorted({*own, *other} & needed, key=(*kept, *other, *own).index))
            result, own = contracted(second, result, other, own, labels), labels
        terms.append((result, own))
    result, own = terms.pop()
    summed, order = _arrangement(kept, own)
    is_view = len(given) == 1 and not summed
    result = views.transpose(result, order) if is_view else rearranged(result, order)
    return delivered(reduced(np.add, result, summed, result.dtype) if summed else result, out)


def _labels_in(subscripts: str, given: list[Array]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result. Those of `...` are -1, -2 and so on."""

    def labels(text: str, rank: int) -> Labels:
        before, dots, after = text.partition("...")
        return (*before, *range(len(before + after) - rank if dots else 0, 0), *after)

    left, arrow, right = subscripts.partition("->")
    inputs = [labels(text, x.ndim) for text, x in zip(left.split(","), given, strict=True)]
    hidden = {label for each in inputs for label in each if isinstance(label, int)}
    if not arrow:
        right = "..." + "".join(sorted(e for e in string.ascii_letters if left.count(e) == 1))
    return inputs, labels(right, len(right.replace("...", "")) + len(hidden))


def _without_repeats(x: Array, labels: Labels) -> tuple[Array, Labels]:
    """A label that stands twice takes a diagonal."""
    for place, label in enumerate(labels):
        if (first := labels.index(label)) < place:
            rest = tuple(each for k, each in enumerate(labels) if k not in (first, place))
            return _without_repeats(views.diagonal(x, 0, first, place), (*rest, label))
    return x, labels
