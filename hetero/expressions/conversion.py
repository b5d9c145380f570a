"""Turns what users pass into arrays and numbers, and decides the types of results."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetero.arrays import creation, transfers
from hetero.arrays.array import Array
from hetero.backends.interface import Shape
from hetero.expressions.building import apply, formula, lent
from hetero.expressions.operations import NUMBERING, Dtype, cast_formula, rearrangement, spelling
from hetero.runtime import registry
from hetero.runtime.arguments import foreign
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.dtypes import element_type
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.memory.storage import Region, contents_of, region_of

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
PYTHON_NUMBERS = frozenset((bool, int, float, complex))
NUMBERS = PYTHON_NUMBERS | {np.dtype(each).type for each in "?bhilqBHILQefdFD"}
_USUAL = NUMBERS | {Array, np.ndarray, list, tuple, range}
_NARROWER = {np.dtype("f8"): np.dtype("f4"), np.dtype("c16"): np.dtype("c8")}


def usable(dtype: Any, device: Device) -> Dtype:
    """The type that a result has there: single precision, on a device that has no other."""
    known = element_type(dtype, "dtype")
    return known if device.supports_float64 else _NARROWER.get(known, known)


def chosen(dtype: Any, otherwise: Any, device: Device) -> Dtype:
    """The type that the user has named, or else the default. Python's `float` names none."""
    if dtype is None or dtype is float or dtype is complex:
        return usable(otherwise if dtype is None else dtype, device)
    return element_type(dtype, "dtype")


def device_among(values: Sequence[Any], named: Any = None) -> Device:
    """The named device, or that of the first device array, or the current one."""
    found = (each.device for each in _flattened(values) if isinstance(each, Array))
    return (named is None and next(found, None)) or registry.device_or_default(named)


def _flattened(values: Sequence[Any]) -> Sequence[Any]:
    if not {list, tuple} & set(map(type, values)):
        return values
    nested = (_flattened(each) if type(each) in (list, tuple) else [each] for each in values)
    return [each for some in nested for each in some if isinstance(each, Array)]


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    if type(a) is Array and dtype is None and device is None and order is None and not copy:
        return a
    is_new = False
    if type(a) in (list, tuple) and Array in map(type, _flattened(a)):
        a, is_new = _stacked(a, dtype, device_among(a, device)), True
    elif not isinstance(a, Array):
        a, is_new = _brought(a, dtype, device)
    result: Array = astype(a, a.dtype if dtype is None else dtype, copy=False, device=device)
    is_new |= result is not a
    if order in ("C", "F") and not region_of(result.T if order == "F" else result).is_dense:
        result, is_new = result.copy(order), True
    if is_new and copy is False:
        raise ValueError("this needs a copy, to reach the device or to change the type or order.")
    return result.copy() if copy and not is_new else result


def _brought(value: Any, dtype: Any, named: Any) -> tuple[Array, bool]:
    """Anything else as a device array, and whether that is a copy."""
    wanted = None if dtype is None or dtype in (float, complex) else element_type(dtype, "dtype")
    source = transfers.as_source(value, wanted, "the operand")
    if isinstance(source, Region):
        return Array(source), False
    device = registry.device_or_default(named)
    own = source.dtype if hasattr(value, "dtype") else usable(source.dtype, device)
    own = own if dtype is None else chosen(dtype, own, device)
    if not scope.is_capturing:
        return creation.array(source, own, device), True
    if transfers.is_array(value):
        refuse_in_capture("a host array", "Make a ht.array of it before the capture.")
    scope.leave_capture_for_now()  # numbers and lists are constants of the graph
    try:
        constant = creation.array(source, own, device)
    finally:
        scope.leave()
    return constant.copy(), True


def _stacked(items: Sequence[Any], dtype: Any, device: Device) -> Array:
    rows = [asarray(each, dtype, device=device) for each in items]
    if len({each.shape for each in rows}) > 1:
        raise ValueError(f"the items have different shapes: {[each.shape for each in rows]}.")
    result = creation.empty((len(rows), *rows[0].shape), common_type(rows), device)
    for place, row in enumerate(rows):
        result[place] = row
    return result


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = None,
    ndmin: int = 0,
    device: Any = None,
) -> Array:
    result = asarray(object, dtype, order, device=device, copy=copy)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if ndmin else result


def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


def copy(a: Any, order: Any = None) -> Array:
    return array(a, order=order)


def asnumpy(a: Any) -> np.ndarray[Any, Any]:
    """A NumPy array of the same values. CuPy has this name for it."""
    return np.asarray(a)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array that shares the memory of another library's, on the device where that is."""
    if not isinstance(x, Array):
        if not hasattr(x, "__dlpack__"):
            raise AttributeError(f"a {type(x).__name__} has no __dlpack__. Use asarray.")
        source = foreign.borrow(x, "the array")
        region = source if isinstance(source, Region) else _on_cpu(source)
        x = Array(foreign.reporting_writes(region, x))
    return asarray(x, device=device, copy=copy)


def _on_cpu(host: np.ndarray[Any, Any]) -> Region:
    if not host.flags.aligned:
        raise BufferError("the array is not aligned, so it cannot be shared. Use asarray.")
    dtype = element_type(host.dtype, "the array")
    return foreign.borrowed_region(registry.device("cpu"), host, dtype)


def astype(
    x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None, casting: Any = "unsafe"
) -> Array:
    x = asarray(x)
    if device is not None and registry.device(device) is not x.device:
        x, copy = x.to(device), False
    wanted = chosen(dtype, float, x.device)
    if wanted == x.dtype and not copy:
        return x  # type: ignore[no-any-return]
    if wanted.names or x.dtype.names:
        return creation.array(x, wanted, x.device)
    if not np.can_cast(x.dtype, wanted, casting):
        raise TypeError(f"cannot cast from {x.dtype} to {wanted} by the rule {casting!r}.")
    transfers.checked_allocator(x.device, (), wanted)  # refuses a type that the device lacks
    if x.dtype.kind == "c" and wanted.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
        return formula(f"{spelling(wanted)}({{0}}.real)", wanted, x)
    return apply(cast_formula(wanted), [contents_of(x)])


def is_operand(value: Any) -> bool:
    """Whether an operator takes it. If not, Python asks the value's own operator."""
    if type(value) in _USUAL:
        return True
    is_numbers = isinstance(value, int | float | complex | np.generic) or transfers.is_array(value)
    return is_numbers and getattr(value, "__array_ufunc__", True) is not None


def arrays(*values: Any) -> list[Array]:
    """Each value as an array. Those from the host go to the device of the others."""
    if {*map(type, values)} <= {Array}:
        return list(values)
    device = device_among(values)
    return [each if type(each) is Array else asarray(each, device=device) for each in values]


def operands(*values: Any) -> list[Any]:
    """Each value as an array or a number. At least one is an array, unless all are numbers."""
    plain = [_as_number(each) for each in values]
    others = iter(arrays(*(each for each in plain if type(each) not in NUMBERS)))
    return [each if type(each) in NUMBERS else next(others) for each in plain]


def _as_number(value: Any) -> Any:
    if type(value) is np.ndarray and not value.shape and value.dtype.type in NUMBERS:
        return value[()]
    if isinstance(value, int | float | complex) and type(value) not in NUMBERS:
        kinds: Any = int, float, complex
        return next(kind(value) for kind in kinds if isinstance(value, kind))
    return value


def common_type(values: Sequence[Any]) -> Dtype:
    kinds = (each if type(each) in PYTHON_NUMBERS else each.dtype for each in values)
    return usable(np.result_type(*kinds), device_among(values))


def converter(kind: Any, dtype: Dtype) -> Callable[[Any], Any] | None:
    """How a number of some class is passed to a kernel that needs it as `dtype`.

    An int and a float become the same thing, so that they need the same kernel.
    """
    if dtype.kind in "fV":
        return None if kind is float else float
    if dtype.kind == "c":
        return None if kind is complex else complex
    return None if kind is dtype.type else dtype.type


def typed(template: str, dtype: Dtype, *values: Any, result: Dtype | None = None) -> Array:
    """Apply a template to arrays and numbers, each of which is first cast to `dtype`."""
    name, device = spelling(dtype), device_among(values)
    casts = [f"{name}({{{place}}})" for place in range(len(values))]
    given = (e if type(e) is Array else (converter(None, dtype) or float)(e) for e in values)
    return formula(
        template.format(*casts), dtype if result is None else result, *given, device=device
    )


def positions(shape: Shape, device: Device, axis: int | None = None) -> Array:
    """Each element's index along an axis of that shape, or else its position in C order."""
    if axis is not None:
        shape = (shape[axis], *[1] * (len(shape) - 1 - axis))
    return apply(NUMBERING, (), shape, device)


def rearranged(x: Array, axes: tuple[int | None, ...], *, is_part: bool = False) -> Array:
    """A new array, not a view, whose axis `k` is `axes[k]` of `x`. None adds an axis."""
    contents = contents_of(x)
    shape = tuple([1 if axis is None else contents.shape[axis] for axis in axes])
    return apply(rearrangement(contents.dtype, axes), [contents], shape, None, is_part)


def expanded(x: Array, shape: Shape) -> Array:
    """A new array, not a view, of `x` broadcast to a shape."""
    return x if x.shape == shape else apply(cast_formula(x.dtype), [contents_of(x)], shape)


def delivered(result: Array, out: Any, casting: Any = "unsafe") -> Array:
    """Return the result, or store it in `out` if that is not None."""
    if out is None:
        return result
    out = destination(out)
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}.")
    if out.dtype != result.dtype:
        result = astype(lent(result), out.dtype, casting=casting)
    out[...] = result
    return out  # type: ignore[no-any-return]


def destination(out: Any) -> Array:
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if not isinstance(out, Array):
        raise TypeError(
            f"the result is on a device, so it cannot be written to a {type(out).__name__}. Make "
            "that a ht.Array, or assign the result's .numpy()."
        )
    return out
