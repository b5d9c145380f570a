"""Where each field of some records lies in a device's memory, in each of the three layouts."""

import math
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hetero.backends.interface import Shape
from hetero.compiler.ir.nodes import Blocks
from hetero.compiler.signature import is_supported
from hetero.rounding import divided_up

LAYOUTS = ("aos", "soa", "aosoa")
RECORDS_IN_A_BLOCK = 32  # a warp, and at least a cache line of float32
_FIELD_ALIGNMENT = 128  # elements

Path = tuple[str, ...]


class FieldPlace(NamedTuple):
    """Where one numeric field of the records lies. Strides and offset count bytes."""

    dtype: np.dtype[Any]
    shape: Shape  # that of a sub-array field, or () for one number
    strides: Shape
    offset: int
    record_stride: int
    blocks: Blocks | None = None


class Packing(NamedTuple):
    layout: str
    nbytes: int
    places: tuple[FieldPlace, ...]
    is_numpys: bool  # the bytes lie exactly as they do in a NumPy array


@lru_cache(maxsize=256)
def every_path(dtype: np.dtype[Any]) -> tuple[Path, ...]:
    """The names that lead to each field, such as `("position", "x")` for a nested one."""
    if dtype.subdtype:
        return every_path(dtype.base)
    if dtype.names is None:
        return ((),)
    return tuple((name, *rest) for name in dtype.names for rest in every_path(dtype[name]))


@lru_cache(maxsize=256)
def paths_of(dtype: np.dtype[Any]) -> tuple[Path, ...]:
    """The paths of those fields whose types kernels have."""
    sample = np.empty(0, dtype)
    return tuple(each for each in every_path(dtype) if is_supported(field_at(sample, each).dtype))


def field_at(array: np.ndarray[Any, Any], path: Path) -> np.ndarray[Any, Any]:
    return reduce(np.ndarray.__getitem__, path, array)


def host_fields(array: np.ndarray[Any, Any]) -> tuple[np.ndarray[Any, Any], ...]:
    return tuple(field_at(array, path) for path in paths_of(array.dtype))


def has_shared_bytes(dtype: np.dtype[Any]) -> bool:
    reaching: list[np.ndarray[Any, Any]] = []  # earlier fields that end after this one starts
    for field in sorted(host_fields(np.empty(1, dtype)), key=byte_bounds):
        reaching = [each for each in reaching if byte_bounds(each)[1] > byte_bounds(field)[0]]
        if any(np.shares_memory(field, each) for each in reaching):
            return True
        reaching.append(field)
    return False


def packing_of(dtype: np.dtype[Any], layout: str, count: int) -> Packing:
    places = _numpys_places(dtype)
    if layout == "aos":
        # Devices load only aligned numbers, so packed records get padding there.
        stored = dtype if all(map(_is_aligned, places)) else _padded(dtype)
        return Packing(layout, count * stored.itemsize, _numpys_places(stored), stored is dtype)
    if layout == "soa":
        # An odd multiple, or the fields of 2**k records would all compete for the same cache sets.
        length = (divided_up(count, _FIELD_ALIGNMENT) | 1) * _FIELD_ALIGNMENT
        nbytes = length * sum(map(_nbytes, places))
        return Packing(layout, nbytes, tuple(_one_after_another(places, length)), False)
    stride = RECORDS_IN_A_BLOCK * sum(map(_nbytes, places))
    nbytes = divided_up(count, RECORDS_IN_A_BLOCK) * stride
    return Packing(layout, nbytes, tuple(_in_blocks(places, stride)), False)


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _nbytes(place: FieldPlace) -> int:
    return math.prod(place.shape) * place.dtype.itemsize


@lru_cache(maxsize=256)
def _numpys_places(dtype: np.dtype[Any]) -> tuple[FieldPlace, ...]:
    sample = np.empty(1, dtype)
    return tuple(
        FieldPlace(
            each.dtype,
            each.shape[1:],
            each.strides[1:],
            each.ctypes.data - sample.ctypes.data,
            dtype.itemsize,
        )
        for each in host_fields(sample)
    )


def _is_aligned(place: FieldPlace) -> bool:
    numbers = (place.offset, place.record_stride, *place.strides)
    return not any(each % place.dtype.alignment for each in numbers)


def _padded(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.subdtype:
        return np.dtype((_padded(dtype.base), dtype.shape))
    if dtype.names is None:
        return dtype
    return np.dtype([(name, _padded(dtype[name])) for name in dtype.names], align=True)


def _one_after_another(places: tuple[FieldPlace, ...], length: int) -> Iterator[FieldPlace]:
    """The places in the "soa" layout. Even each element of a sub-array gets its own array."""
    offset = 0
    for place in places:
        size = place.dtype.itemsize
        strides = dense_strides(place.shape, length * size)
        yield place._replace(strides=strides, offset=offset, record_stride=size)
        offset += length * _nbytes(place)


def _in_blocks(places: tuple[FieldPlace, ...], stride: int) -> Iterator[FieldPlace]:
    start = 0
    for place in places:
        blocks = Blocks(start, RECORDS_IN_A_BLOCK * _nbytes(place), stride)
        strides = dense_strides(place.shape, place.dtype.itemsize)
        yield FieldPlace(place.dtype, place.shape, strides, 0, _nbytes(place), blocks)
        start += blocks.length
