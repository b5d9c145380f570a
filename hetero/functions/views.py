"""Functions that give views. NumPy works out each one, on an array that has only the strides."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.expressions.conversion import arrays, asarray
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import Region, address_of, region_of


def _viewed(x: Array, function: Callable[[Any], Any]) -> Any:
    """Apply a function that reads no element, and that gives a view or a sequence of them."""
    region = region_of(x)
    first = np.empty(1, region.dtype)
    made = function(np.lib.stride_tricks.as_strided(first, region.shape, region.strides))

    def view(outline: Any) -> Array:
        if not isinstance(outline, np.ndarray):  # indexing a 0-d array has given a number
            return Array(region)
        dtype = (
            region.dtype if outline.dtype == region.dtype else element_type(outline.dtype, "dtype")
        )
        if not outline.size:
            return Array(Region(region.storage, dtype, outline.shape, outline.strides))
        shift = address_of(outline) - address_of(first)
        return Array(region.like(dtype, outline.shape, outline.strides, shift))

    return type(made)(map(view, made)) if isinstance(made, list | tuple) else view(made)


def _like_numpys(function: Any) -> Callable[..., Any]:
    @functools.wraps(function, ("__name__", "__qualname__"), ())
    def wrapper(a: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return _viewed(asarray(a), lambda outline: function(outline, *arguments, **keywords))

    return wrapper


def _for_each(function: Any) -> Callable[..., Any]:
    @functools.wraps(function, ("__name__", "__qualname__"), ())
    def wrapper(*values: Any) -> Any:
        results = tuple(_viewed(each, function) for each in arrays(*values))
        return results[0] if len(results) == 1 else results

    return wrapper


transpose = permute_dims = _like_numpys(np.transpose)
matrix_transpose, swapaxes = _like_numpys(np.matrix_transpose), _like_numpys(np.swapaxes)
moveaxis, rollaxis = _like_numpys(np.moveaxis), _like_numpys(np.rollaxis)
squeeze, expand_dims = _like_numpys(np.squeeze), _like_numpys(np.expand_dims)
flip, flipud, fliplr = _like_numpys(np.flip), _like_numpys(np.flipud), _like_numpys(np.fliplr)
rot90, diagonal = _like_numpys(np.rot90), _like_numpys(np.diagonal)
split, array_split = _like_numpys(np.split), _like_numpys(np.array_split)
hsplit, vsplit, dsplit = _like_numpys(np.hsplit), _like_numpys(np.vsplit), _like_numpys(np.dsplit)
broadcast_to = _like_numpys(np.broadcast_to)
sliding_window_view = _like_numpys(np.lib.stride_tricks.sliding_window_view)
atleast_1d, atleast_2d = _for_each(np.atleast_1d), _for_each(np.atleast_2d)
atleast_3d = _for_each(np.atleast_3d)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    moved = moveaxis(x, axis, 0)
    return tuple(moved[place, ...] for place in range(len(moved)))


def broadcast_arrays(*values: Any) -> tuple[Array, ...]:
    given = arrays(*values)
    shape = np.broadcast_shapes(*(each.shape for each in given))
    return tuple(broadcast_to(each, shape) for each in given)


def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    return asarray(a).reshape(shape, order=order, copy=copy)


def ravel(a: Any, order: str = "C") -> Array:
    a = asarray(a)
    if order == "K":
        a, order = transpose(a, sorted(range(a.ndim), key=lambda k: -abs(a.strides[k]))), "C"
    flat: Array = a.reshape(-1, order=order)
    return flat if region_of(flat).is_dense else flat.copy()


def view(a: Array, dtype: Any = None) -> Array:
    wanted, region = a.dtype if dtype is None else element_type(dtype, "dtype"), region_of(a)
    if wanted != a.dtype and (wanted.names or a.dtype.names or region.blocks):
        raise TypeError("records have no view of another type. Use their fields, or .numpy().")
    if any(each % wanted.alignment for each in (region.address, *region.strides[:-1])):
        raise ValueError(f"this array is not aligned for {wanted}. View its .copy().")
    result: Array = _viewed(a, lambda outline: outline.view(wanted))
    return result


def real(val: Any, /) -> Array:
    val = asarray(val)
    return _viewed(val, np.real) if val.dtype.kind == "c" else val  # type: ignore[no-any-return]


def imag(val: Any, /) -> Array:
    if (val := asarray(val)).dtype.kind == "c":
        return _viewed(val, np.imag)  # type: ignore[no-any-return]
    return creation.zeros(val.shape, val.dtype, val.device)
