"""Checks the element types and shapes that users pass."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, SupportsIndex, overload

import numpy as np

from hetero.compiler.ir.nodes import LONGEST_AXIS
from hetero.compiler.signature import canonical, is_supported
from hetero.rounding import rounded_up
from hetero.runtime.support.packings import every_path, field_at, has_shared_bytes, host_fields

MOST_ARRAY_AXES = 64  # as in NumPy
_ADDRESSES = 2**63
# The usual ways to name a type, which live for ever. Ids serve as keys, since a list has no hash.
_NUMBER_TYPES = {
    id(name): canonical(np.dtype(name))
    for dtype in map(np.dtype, "?bhilBHILfdFD")
    for name in (dtype, dtype.type, bool, int, float, complex)
}


def element_type(dtype: Any, subject: str, *, skips_fields: bool = False) -> np.dtype[Any]:
    """With `skips_fields`, records may also have fields of types that kernels lack."""
    if (known := _NUMBER_TYPES.get(id(dtype))) is not None:
        return known
    try:
        given = np.dtype(dtype)
    except (TypeError, SyntaxError):
        raise TypeError(
            f"{subject} must be a type such as np.float32, not {dtype!r}. A shape goes in one "
            "tuple, and a device by name: device=..."
        ) from None
    if given.names is not None:
        return _record_type(given, subject, skips_fields)
    if not is_supported(given):
        cure = " Convert it with .astype(...), or a tensor's .to(...), and keep the new array."
        raise TypeError(
            f"{subject} is of type {given}, which kernels do not have. Use bool, an integer type, "
            "a float of up to 64 bits, complex64, complex128, or records of them."
            + ("" if subject.endswith("dtype") else cure)
        )
    return canonical(given)


@lru_cache(maxsize=256)
def _record_type(given: np.dtype[Any], subject: str, skips_fields: bool) -> np.dtype[Any]:
    fields, sample = host_fields(np.empty(1, given)), np.empty(1, given)
    for path in () if skips_fields and fields else every_path(given):
        element_type(field_at(sample, path).dtype, f"field {'.'.join(path)} of {subject}")
    if not fields or not all(each.size for each in fields) or has_shared_bytes(given):
        raise TypeError(
            f"{subject} is of type {given}, which has an empty field, no field, or fields that "
            "share bytes. Pass only the fields that you need: a[['x', 'y']]."
        )
    if given.hasobject:  # in a field that a view of some fields hides
        given = np.dtype([(name, given[name]) for name in given.names or ()], align=True)
    return given.newbyteorder("=")


@overload
def round_up(shape: SupportsIndex, group: SupportsIndex | Sequence[SupportsIndex]) -> int: ...
@overload
def round_up(
    shape: Sequence[SupportsIndex], group: SupportsIndex | Sequence[SupportsIndex]
) -> tuple[int, ...]: ...
def round_up(shape: Any, group: Any) -> Any:
    """The least shape that holds `shape` and is a multiple of `group`. An int gives an int."""
    lengths, sides = shape_of(shape, "shape"), shape_of(group, "group")
    if len(lengths) != len(sides) or 0 in sides:
        raise ValueError(
            f"group needs a side of at least 1 for each axis of {shape!r}, not {group!r}."
        )
    rounded = tuple(map(rounded_up, lengths, sides))
    return rounded if isinstance(shape, tuple | list) else rounded[0]


@lru_cache(maxsize=1024)
def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse an array that no device could hold, however much memory it had."""
    if len(shape) > MOST_ARRAY_AXES:
        raise ValueError(f"an array has at most {MOST_ARRAY_AXES} axes, not {len(shape)}.")
    if max(shape, default=0) > LONGEST_AXIS:
        raise ValueError(f"an array of shape {shape} is too large: no length may be over 2**48.")
    if math.prod(filter(None, shape)) * itemsize >= _ADDRESSES:
        raise (ValueError if 0 in shape else MemoryError)(
            f"an array of shape {shape} is too large: its lengths span 2**63 bytes or more."
        )


def shape_of(shape: Any, subject: str) -> tuple[int, ...]:
    if type(shape) is int and 0 <= shape <= LONGEST_AXIS:
        return (shape,)
    lengths = shape if isinstance(shape, (tuple, list)) else (shape,)
    try:
        result = tuple(map(operator.index, lengths))
    except TypeError:
        given = "an array. Pass its .shape" if getattr(shape, "shape", ()) else repr(shape)
        raise TypeError(f"{subject} must be an int or a tuple of ints, not {given}.") from None
    for length in result:
        if not 0 <= length <= LONGEST_AXIS:
            raise ValueError(
                f"{subject} is {shape!r}, but no length may be negative or over 2**48."
            )
    return result
