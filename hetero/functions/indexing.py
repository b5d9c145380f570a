"""Reads and writes by arrays of integers and by masks."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.backends.interface import Shape
from hetero.expressions import conversion, masks
from hetero.expressions.building import apply, broadcast, contents_in, formula, lent
from hetero.expressions.conversion import BOOL, INDEX, asarray, positions, rearranged
from hetero.expressions.masks import flatnonzero
from hetero.expressions.operations import Dtype, element_formula, spelling, statement
from hetero.runtime.arguments.overlaps import check_writable
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import Region, contents_of, region_of
from hetero.runtime.memory.views import broadcast_strides
from hetero.runtime.support.packings import dense_strides

_ALL = slice(None)
_ATOMICS = {
    "add": "add", "subtract": "add", "minimum": "min", "maximum": "max",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
}  # fmt: skip


class _Places(NamedTuple):
    """The elements `view[indices]`, as an array of some shape."""

    view: Array
    indices: list[Any]  # for each axis of the view, an int or an array that broadcasts to `shape`
    shape: Shape
    checked: dict[int, int]  # the axes whose indices the user gave, with their numbers for errors
    are_distinct: bool = False

    def subscript(self, first: int) -> str:
        """The text of the index, if operand 0 is the view and the indices begin at `first`."""
        parts = (
            f"routines.checked({{{first + k}}}, {{0}}.shape[{k}], {self.checked[k]})"
            if k in self.checked
            else f"{{{first + k}}}"
            for k in range(len(self.indices))
        )
        return f"({''.join(f'{each}, ' for each in parts)})"


def selected(condition: Any, first: Any, second: Any, dtype: Dtype | None = None) -> Array:
    condition, *values = conversion.operands(condition, first, second)
    dtype = conversion.common_type(values) if dtype is None else dtype
    name, convert = spelling(dtype), conversion.converter(None, dtype) or float
    device = conversion.device_among([condition, *values])
    given = (each if type(each) is Array else convert(each) for each in values)
    return formula(
        f"{name}({{1}}) if {{0}} else {name}({{2}})", dtype, condition, *given, device=device
    )


def remapped(x: Array, shape: Shape, index_for: Callable[[int, Array], Any]) -> Array:
    """The array of `x[index_for(0, i), index_for(1, j), ...]`. The indices must be in range."""
    indices = [index_for(k, positions(shape, x.device, k)) for k in range(len(shape))]
    if 0 in shape:
        return creation.empty(shape, x.dtype, x.device)
    return _load(_Places(x, indices, shape, {}))


def of_positions(template: str, *operands: Any) -> Array:
    """Integer arithmetic on positions and ints, which is never worth storing."""
    return formula(template, INDEX, *operands, cost=0)


def _load(places: _Places) -> Array:
    view, count = places.view, 1 + len(places.indices)
    operation = element_formula(f"{{0}}[{places.subscript(1)}]", view.dtype, count, 1, 1)
    return apply(operation, [region_of(view), *contents_in(places.indices)], places.shape)


def run_now(result: Array) -> Array:
    """Compute what has an effect or may fail. After a failure, no later wait tries it again."""
    node = contents_of(result)
    try:
        node.computed()
    finally:
        getattr(node, "pending", set()).discard(node)
    return result


def effect(
    template: str,
    wholes: Sequence[Array],
    *operands: Any,
    shape: Shape = (),
    is_serial: bool = False,
) -> None:
    """Run a statement for each element of the operands. It writes the first of the `wholes`."""
    regions = [region_of(each) for each in wholes]
    check_writable(regions[0], "the array", "this operation")
    arity = len(regions) + len(operands)
    shape = broadcast(shape, *(getattr(each, "shape", ()) for each in operands))
    operation = statement(template, arity, len(regions), is_serial)
    run_now(apply(operation, [*regions, *contents_in([lent(each) for each in operands])], shape))


def _unravelled(flat: Array, shape: Shape) -> list[Array]:
    if len(shape) == 1:
        return [flat]
    steps = zip(dense_strides(shape, 1), shape, strict=True)
    return [formula("np.int64({0} // {1} % {2})", INDEX, flat, *each) for each in steps]


def nonzero(a: Any) -> tuple[Array, ...]:
    if not (a := asarray(a)).ndim:
        raise ValueError("nonzero needs an array with at least one axis.")
    return tuple(_unravelled(flatnonzero(a), a.shape))


def _as_index(part: Any, x: Array) -> Any:
    """A part of an index, with any sequence or bool made a device array."""
    if part is None or part is ... or type(part) is slice:
        return part
    if not isinstance(part, Array | np.ndarray | list | tuple | range | bool | np.bool):
        return operator.index(part)
    if not isinstance(part, Array):
        is_empty = isinstance(part, list | tuple | range) and not np.size(part)
        part = asarray(part, INDEX if is_empty else None, device=x.device)
    if part.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return part


def _is_mask(part: Any) -> bool:
    return type(part) is Array and part.dtype == BOOL


def _check_mask(mask: Array, x: Array, first: int) -> None:
    for axis, length in enumerate(mask.shape, first):
        if length != x.shape[axis]:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{x.shape[axis]} but size of corresponding boolean axis is {length}"
            )


def _places(x: Array, parts: list[Any]) -> _Places:
    """Follows NumPy: the axes of the index arrays go first, unless those arrays are neighbours."""
    widths = [e.ndim if _is_mask(e) else e is not None and e is not ... for e in parts]
    if sum(widths) > x.ndim or sum(each is ... for each in parts) > 1:
        raise IndexError(f"too many indices for an array with {x.ndim} axes.")
    basic: list[Any] = []
    given: dict[int, Any] = {}  # by the axis of the view
    checked, axis = {}, 0
    for part, width in zip(parts, widths, strict=True):
        if part is ...:
            width = x.ndim - sum(widths)
        elif _is_mask(part):
            _check_mask(part, x, axis)
            given |= enumerate(_unravelled(flatnonzero(part), part.shape or (1,)), len(basic))
        elif part is not None and type(part) is not slice:
            given[len(basic)], checked[len(basic)] = part, axis
        basic += [part] if type(part) is slice else [_ALL] * width or [None] * (part is not ...)
        axis += width
    view = Array(region_of(x).part(tuple(basic)))
    numbers = [k for k, each in enumerate(parts) if type(each) in (Array, int)]
    first = min(given) if numbers[-1] - numbers[0] < len(numbers) else 0
    are_distinct = not any(type(given[axis]) is Array and given[axis].ndim for axis in checked)
    return _laid_out(view, given, first)._replace(checked=checked, are_distinct=are_distinct)


def _laid_out(view: Array, given: dict[int, Any], first: int) -> _Places:
    try:
        common = broadcast(*(getattr(each, "shape", ()) for each in given.values()))
    except ValueError as error:
        raise IndexError(f"shape mismatch: as indices, {error}") from None
    rest = [axis for axis in range(view.ndim) if axis not in given]
    lengths = [view.shape[axis] for axis in rest]
    shape = (*lengths[:first], *common, *lengths[first:])
    indices = {
        axis: positions(shape, view.device, k + len(common) * (k >= first))
        for k, axis in enumerate(rest)
    }
    for axis, each in given.items():
        later = [None] * len(rest[first:])
        is_array = type(each) is Array
        indices[axis] = rearranged(lent(each), (*range(each.ndim), *later)) if is_array else each
    return _Places(view, [indices[axis] for axis in range(view.ndim)], shape, {})


def _parts(x: Array, index: Any) -> list[Any]:
    return [_as_index(each, x) for each in (index if isinstance(index, tuple) else (index,))]


def _flattened(x: Array, parts: list[Any]) -> tuple[Array, list[Any]]:
    """Merge the axes that a single mask covers, so that its positions need no dividing."""
    mask = parts[0]
    if len(parts) == 1 and _is_mask(mask) and 1 < mask.ndim <= x.ndim and region_of(x).is_dense:
        _check_mask(mask, x, 0)
        return x.reshape(mask.size, *x.shape[mask.ndim :]), [mask.reshape(-1)]
    return x, parts


def gather(x: Array, index: Any) -> Array:
    parts = _parts(x, index)
    if len(parts) == 1 and _is_mask(parts[0]) and parts[0].shape == x.shape and not x.dtype.names:
        return masks.packed(parts[0], x)
    if x.dtype.names:
        fields = {name: gather(x[name], tuple(parts)) for name in x.dtype.names}
        shape = _places(x, parts).shape
        result = Array(Region.allocate(x.device, shape, x.dtype, x.layout))
        for name, field in fields.items():
            result[name] = field
        return result
    return run_now(_load(_places(*_flattened(x, parts))))


def _value_for(x: Array, value: Any) -> Any:
    if x.dtype.names:
        raise TypeError("records cannot be assigned by an array of indices. Assign each field.")
    if type(value) in conversion.NUMBERS:
        return (conversion.converter(None, x.dtype) or float)(np.array(value, x.dtype).item())
    if type(value) is Array:
        return conversion.astype(lent(value), x.dtype, copy=False)
    return asarray(value, x.dtype, device=x.device)


def _fitted(value: Any, shape: Shape) -> Any:
    if type(value) is not Array:
        return value
    broadcast_strides(value.shape, value.shape, shape)  # refuses a shape that does not fit
    extra = value.ndim - len(shape)
    return rearranged(value, tuple(range(extra, value.ndim))) if extra > 0 else value


def scatter(x: Array, index: Any, value: Any) -> None:
    parts, value = _parts(x, index), _value_for(x, value)
    mask, shape = parts[0], getattr(value, "shape", ())
    if (
        len(parts) == 1
        and _is_mask(mask)
        and mask.ndim <= x.ndim
        and len(shape) <= x.ndim - mask.ndim
    ):
        _check_mask(mask, x, 0)  # every selected part gets the same, so nothing need be counted
        axes = (*range(mask.ndim), *[None] * (x.ndim - mask.ndim))
        value = _fitted(value, x.shape[mask.ndim :])
        x[...] = selected(rearranged(lent(mask, region_of(x)), axes), value, x, x.dtype)
        return
    if (
        len(parts) == 1
        and _is_mask(mask)
        and mask.shape == x.shape
        and masks.unpack(x, mask, value)
    ):
        return
    places = _places(*_flattened(x, parts))
    value = _fitted(value, places.shape)
    store = f"{{0}}[{places.subscript(2)}] = {spelling(x.dtype)}({{1}})"
    # Where an index is repeated, the last value must stay, as in NumPy.
    needs_order = bool(shape) and not places.are_distinct
    if needs_order and state_of(x.device).properties.is_gpu:
        _scatter_in_order(places, value)
    else:
        effect(
            store, [places.view], value, *places.indices, shape=places.shape, is_serial=needs_order
        )


def _scatter_in_order(places: _Places, value: Array) -> None:
    """Each element that is written first learns the last position that names it."""
    view, indices, shape, *_ = places
    is_small = math.prod(shape) < 2**31
    last = creation.empty(view.shape, np.int32 if is_small else INDEX, view.device)
    numbers, place = positions(shape, view.device), places.subscript(2)
    effect(f"{{0}}[{place}] = 0", [last], numbers, *indices)
    effect(f"atomics.atomic_max({{0}}, {place}, {{1}})", [last], numbers, *indices)
    place = places.subscript(4)
    effect(
        f"if {{1}}[{place}] == {{2}}: {{0}}[{place}] = {{3}}",
        [view, last],
        numbers,
        value,
        *indices,
    )


def update(x: Array, index: Any, value: Any, ufunc: str) -> None:
    """Do `ufunc.at(x, index, value)`, by atomics."""
    if ufunc not in _ATOMICS:
        raise TypeError(f"{ufunc}.at is missing. Only {', '.join(_ATOMICS)} have it.")
    has_wide = state_of(x.device).properties.supports_64_bit_atomics
    if x.dtype.kind not in "iuf" or x.dtype.itemsize not in (4, 8 if has_wide else 4):
        raise TypeError(f"{ufunc}.at needs atomics, which {x.device} lacks for {x.dtype}.")
    parts = _parts(x, index)
    if not any(type(each) is Array for each in parts):
        x, parts = (
            x[(*parts, ...) if ... not in parts else tuple(parts)][None],
            [asarray(0, device=x.device)],
        )
    places = _places(x, parts)
    term = f"{'-' * (ufunc == 'subtract')}{spelling(x.dtype)}({{1}})"
    template = f"atomics.atomic_{_ATOMICS[ufunc]}({{0}}, {places.subscript(2)}, {term})"
    value = _fitted(_value_for(x, value), places.shape)
    if type(value) is Array:
        region_of(value)  # a kernel with atomics may round in other ways
    effect(template, [places.view], value, *places.indices, shape=places.shape)


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    a, axis = _along(asarray(a), axis)
    indices = _as_index(asarray(indices, device=a.device) if np.isscalar(indices) else indices, a)
    indices = conversion.astype(indices, INDEX) if _is_mask(indices) else indices
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode != "raise":
        template = "{0} % {1}" if mode == "wrap" else "min(max({0}, 0), {1} - 1)"
        indices = formula(
            f"np.int64({template})", INDEX, conversion.astype(indices, INDEX), a.shape[axis]
        )
    return conversion.delivered(gather(a, (*[_ALL] * axis, indices)), out)


def _along_axis(arr: Array, indices: Any, axis: int) -> tuple[Any, ...]:
    if (indices := _as_index(indices, arr)).ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(
        indices if k == axis else positions(arr.shape, arr.device, k) for k in range(arr.ndim)
    )


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    arr, place = _along(asarray(arr), axis)
    return gather(arr, _along_axis(arr, indices, place))


def put_along_axis(arr: Array, indices: Any, values: Any, axis: int) -> None:
    scatter(arr, _along_axis(arr, indices, normalize_axis_index(axis, arr.ndim)), values)


def compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    condition, a = conversion.arrays(condition, a)
    return take(a, flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Array:
    return compress(condition, arr)


def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    indices, lengths = asarray(indices, INDEX), np.broadcast_shapes(shape)
    flat = formula("routines.within({0}, {1})", INDEX, indices, math.prod(lengths))
    return tuple(_unravelled(run_now(flat), lengths))


def ravel_multi_index(multi_index: Any, dims: Any) -> Array:
    flat: Any = 0
    for index, length in zip(conversion.arrays(*multi_index), dims, strict=True):
        flat = flat * length + formula("routines.within({0}, {1})", INDEX, index, int(length))
    return run_now(flat)


def put(a: Array, ind: Any, v: Any) -> None:
    places, values = (each.reshape(-1) for each in conversion.arrays(a, ind, v)[1:])
    flat = formula("np.int64(routines.checked({0}, {1}, 0))", INDEX, places, a.size)
    values = take(values, positions(places.shape, a.device), mode="wrap")
    scatter(conversion.destination(a), tuple(_unravelled(run_now(flat), a.shape)), values)


def choose(a: Any, choices: Any) -> Array:
    a, *options = conversion.arrays(a, *choices)
    a, result = run_now(formula("routines.within({0}, {1})", INDEX, a, len(options))), options[0]
    for number, option in enumerate(options):
        result = selected(a == number, option, result)
    return result
