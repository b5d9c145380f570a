"""Works out the shapes and strides of views by NumPy's rules, far quicker than asking NumPy."""

import operator
import sys
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from hetero.backends.interface import Shape
from hetero.runtime.device.devices import scope
from hetero.runtime.dtypes import MOST_ARRAY_AXES, check_size

_BOUNDS = operator.attrgetter("start", "stop", "step")
_KEYS: dict[type, Any] = {slice: _BOUNDS, int: int, type(None): type, type(...): type}


class AdvancedIndexError(TypeError):
    """An index has an array or a bool in it, so no view is its result."""


def bounds_of(index: Any) -> object:
    """A key for an index that has only ints, slices of numbers, `None` and `...`, or else None."""
    bounds: object
    try:
        if type(index) is slice:
            bounds = _BOUNDS(index)
        elif type(index) is tuple:
            bounds = (tuple, *[_KEYS[type(each)](each) for each in index])
        else:
            return None
        hash(bounds)
    except (KeyError, TypeError):
        return None
    return bounds


def indexed(shape: Shape, strides: Shape, index: Any) -> tuple[Shape, Shape, int]:
    """The shape and strides of `array[index]`, and the bytes from `array`'s start to its start."""
    parts = index if isinstance(index, tuple) else (index,)
    lengths: Shape = ()
    steps: Shape = ()
    axis = shift = 0
    try:
        for part in parts:
            if type(part) is slice:
                start, stop, step = part.indices(shape[axis])
                length = stop - start if step == 1 else -((start - stop) // step)
                lengths += (length if length > 0 else 0,)
                steps += (strides[axis] * step if length > 1 else strides[axis],)
            elif part is None:
                lengths, steps = (*lengths, 1), (*steps, 0)
                if len(shape) + len(parts) > MOST_ARRAY_AXES:
                    _ask_numpy(shape, parts)
                continue
            elif part is ...:
                end = axis + _skipped_axes(len(shape), parts)
                lengths, steps, axis = lengths + shape[axis:end], steps + strides[axis:end], end
                continue
            else:
                start = range(shape[axis])[part if type(part) is int else _integer(part)]
            shift += start * strides[axis]
            axis += 1
    except IndexError:
        pass
    else:
        return lengths + shape[axis:], steps + strides[axis:], shift
    _ask_numpy(shape, parts)
    raise AssertionError(f"NumPy takes the index {index}")


def _skipped_axes(rank: int, parts: tuple[Any, ...]) -> int:
    """The number of axes that `...` stands for."""
    others = [part for part in parts if part is not ...]
    count = rank - len([part for part in others if part is not None])
    if count < 0 or len(parts) - len(others) > 1:
        raise IndexError
    return count


def _ask_numpy(shape: Shape, parts: tuple[Any, ...]) -> None:
    """Raise NumPy's own error, if it refuses the index."""
    basic = (p if p is None or p is ... or type(p) is slice else _integer(p) for p in parts)
    np.broadcast_to(False, shape)[tuple(basic)]


def _integer(index: Any) -> int:
    is_array = hasattr(index, "shape") and not isinstance(index, np.generic)
    if is_array and (index.shape or scope.is_capturing or index.dtype == bool):
        raise AdvancedIndexError
    if isinstance(index, list | tuple | range | bool | np.bool):
        raise AdvancedIndexError
    if not hasattr(index, "__index__"):
        _refuse_index(index)
    if abs(number := operator.index(index)) > sys.maxsize:  # NumPy would call it no integer
        raise IndexError(f"index {number} is out of bounds for any array.")
    return number


def _refuse_index(index: object) -> NoReturn:
    raise TypeError(
        "a ht.Array takes integers, slices, None, ... and arrays of integers or bools as indices, "
        f"not {type(index).__name__}."
    )


def broadcast_strides(shape: Shape, strides: Shape, wanted: Shape) -> Shape:
    """The strides with which a value is read when it is assigned to an array of shape `wanted`."""
    if shape == wanted:
        return strides
    missing = len(wanted) - len(shape)
    axes = [(1, 0)] * missing + list(zip(shape, strides, strict=True))
    lengths = (1,) * -missing + wanted
    if any(length not in (1, full) for (length, _), full in zip(axes, lengths, strict=True)):
        raise ValueError(f"a value of shape {shape} cannot be assigned to shape {wanted}.")
    return tuple(0 if length == 1 else stride for length, stride in axes[max(-missing, 0) :])


@lru_cache(maxsize=1024, typed=True)  # typed, since 2.0 equals 2 but is no length
def reshaped(
    shape: Shape, strides: Shape, itemsize: int, *wanted: Any
) -> tuple[Shape, Shape] | None:
    """The shape and strides of `array.reshape(wanted)`, or None if that would copy."""
    lengths = np.broadcast_to(False, shape).reshape(wanted).shape  # checks the size
    check_size(lengths, itemsize)
    outline = np.lib.stride_tricks.as_strided(np.empty(1, f"V{itemsize}"), shape, strides)
    try:
        return lengths, outline.reshape(wanted, copy=False).strides
    except ValueError:
        return None
