"""Fourier transforms of any length, as in `numpy.fft`."""

import math
import operator
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.conversion import asarray, delivered, positions, rearranged
from hetero.expressions.nodes import formula, lent
from hetero.expressions.operations import Dtype, spelling
from hetero.functions import creation, joining
from hetero.functions.indexing import of_positions, remapped
from hetero.functions.joining import along
from hetero.numpy.namespaces import missing, publish
from hetero.primitives.fourier import passes_of, plan_for
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.memory.storage import Region, region_of

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_LONGEST_KEPT = 2**18  # elements of a table that is kept for the next transform
# For each norm, the power of the length by which the forward transform divides.
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _table(make: Callable[..., Array], length: int, *details: Any) -> Array:
    """A table that depends only on its arguments. A captured one has no values yet."""
    is_kept = length <= _LONGEST_KEPT and not scope.is_capturing
    return (_kept_table if is_kept else _new_table)(make, length, *details)


def _new_table(make: Callable[..., Array], *details: Any) -> Array:
    return Array(region_of(make(*details)))


_kept_table = lru_cache(maxsize=64)(_new_table)


def _roots(steps: Array, length: int, dtype: Dtype) -> Array:
    """`exp(-2j * pi * steps / length)`, computed as precisely as the device can."""
    angle = formula(
        "{0} * {1}", conversion.usable(float, steps.device), steps, -2 * math.pi / length
    )
    return formula(f"{spelling(dtype)}(complex(np.cos({{0}}), np.sin({{0}})))", dtype, angle)


def _twiddles(length: int, radix: int, dtype: Dtype, device: Device) -> Array:
    turns, places = (positions((radix, length // radix), device, axis) for axis in (0, 1))
    return _roots(of_positions("{0} * {1}", turns, places), length, dtype)


def _chirp(length: int, dtype: Dtype, device: Device) -> Array:
    steps = of_positions("{0} * {0} % {1}", positions((length,), device), 2 * length)
    return _roots(steps, 2 * length, dtype)


def _chirp_spectrum(padded: int, length: int, dtype: Dtype, device: Device) -> Array:
    wrapped, chirp = (
        creation.zeros(padded, dtype, device=device),
        _table(_chirp, length, dtype, device),
    )
    wrapped[:length], wrapped[padded - length + 1 :] = chirp.conj(), chirp[:0:-1].conj()
    return _transformed(wrapped, 0, 1, 1 / padded)


def _by_convolution(x: Array, axis: int, sign: int, scale: float) -> Any:
    """Bluestein's method, which does a transform of any length by longer ones of a good length."""
    length, later = x.shape[axis], (0, *[None] * (x.ndim - 1 - axis))
    padded = min(n << ((2 * length - 2) // n).bit_length() for n in (1, 3, 5))
    chirp = _table(_chirp, length, x.dtype, x.device)[(slice(None), *later[1:])]
    spectrum = rearranged(_table(_chirp_spectrum, padded, length, x.dtype, x.device), later)
    x = _resized((x if sign > 0 else x.conj()) * chirp, axis, padded)
    x = _transformed(_transformed(x, axis, 1, 1) * spectrum, axis, -1, scale)
    x = x[along(axis, slice(length))] * chirp
    return x if sign > 0 else x.conj()


def _transformed(x: Array, axis: int, sign: int, scale: float) -> Array:
    """The transform of a complex array along one axis, times `scale`."""
    shape, length = x.shape, x.shape[axis]
    if not x.size or length == 1:
        return conversion.astype(x, x.dtype)
    if (passes := passes_of(length)) is None:
        return _by_convolution(x, axis, sign, scale)  # type: ignore[no-any-return]
    source = region_of(x.reshape(math.prod(shape[:axis]), length, math.prod(shape[axis + 1 :])))
    plan, result = plan_for(source.form, passes), Region.allocate(x.device, source.shape, x.dtype)
    tables = (_table(_twiddles, math.prod(e), e[0], x.dtype, x.device) for e in plan.tables)
    plan.run(result, source, float(sign), float(scale), *map(region_of, tables))
    return Array(result).reshape(shape)


def _resized(x: Array, axis: int, length: int) -> Any:
    if length <= x.shape[axis]:
        return x if length == x.shape[axis] else x[along(axis, slice(length))]
    return joining.pad(x, [(0, (length - x.shape[k]) * (k == axis)) for k in range(x.ndim)])


def _complex(a: Any) -> Array:
    x = asarray(a)
    return asarray(lent(x) if x.dtype.kind != "c" else x, conversion.common_type([x, 1j]))


def _checked(x: Array, n: Any, axis: int, norm: Any, sign: int) -> tuple[int, int, float]:
    """The length, the axis and the scale of a transform."""
    place = normalize_axis_index(axis, x.ndim)
    if (length := x.shape[place] if n is None else operator.index(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    if norm not in _NORMS:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}.')
    return length, place, length ** -(_NORMS[norm] if sign > 0 else 1 - _NORMS[norm])


def _of_complex(a: Any, n: Any, axis: int, norm: Any, sign: int) -> Array:
    x = _complex(a)
    length, place, scale = _checked(x, n, axis, norm, sign)
    return _transformed(_resized(x, place, length), place, sign, scale)


def _of_real(a: Any, n: Any, axis: int, norm: Any, sign: int) -> Array:
    if (x := asarray(a)).dtype.kind == "c":
        raise TypeError("this transform takes real numbers. Use fft, or pass the .real part.")
    whole = _of_complex(x, n, axis, norm, sign)
    return whole[along(axis % x.ndim, slice(whole.shape[axis] // 2 + 1))].copy()  # type: ignore[no-any-return]


def _to_real(a: Any, n: Any, axis: int, norm: Any, sign: int) -> Array:
    x = _complex(a)
    n = 2 * (x.shape[normalize_axis_index(axis, x.ndim)] - 1) if n is None else n
    length, place, scale = _checked(x, n, axis, norm, sign)
    shape = (*x.shape[:place], length, *x.shape[place + 1 :])
    mirrored = remapped(
        _resized(x, place, length // 2 + 1),
        shape,
        lambda k, own: of_positions("min({0}, {1} - {0})", own, length) if k == place else own,
    )
    places = positions(shape, x.device, place)
    mirrored = formula("np.conj({0}) if 2 * {1} > {2} else {0}", x.dtype, mirrored, places, length)
    return _transformed(mirrored, place, sign, scale).real.copy()  # type: ignore[no-any-return]


def _along_one(name: str, transform: Callable[..., Array], sign: int) -> Any:
    def function(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
        return delivered(transform(a, n, axis, norm, sign), out)

    function.__name__ = function.__qualname__ = name
    return function


def _along_several(name: str, last: Callable[..., Array], sign: int, usual_axes: Any = None) -> Any:
    def function(
        a: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None, out: Any = None
    ) -> Array:
        x = asarray(a)
        places = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        places = normalize_axis_tuple(places, x.ndim, allow_duplicate=True)
        if s is not None and len(s) != len(places):
            raise ValueError("Shape and axes have different lengths.")
        lengths = [None] * len(places) if s is None else s
        steps = [
            (_of_complex, x.shape[k] if n == -1 else n, k)
            for n, k in zip(lengths, places, strict=True)
        ]
        steps[-1:] = [(last, *each[1:]) for each in steps[-1:]]
        for transform, length, place in steps if last is _to_real else steps[::-1]:
            x = transform(x, length, place, norm, sign)
        return delivered(x, out)

    function.__name__ = function.__qualname__ = name
    return function


fft, ifft = _along_one("fft", _of_complex, 1), _along_one("ifft", _of_complex, -1)
rfft, irfft = _along_one("rfft", _of_real, 1), _along_one("irfft", _to_real, -1)
hfft, ihfft = _along_one("hfft", _to_real, 1), _along_one("ihfft", _of_real, -1)
fftn, ifftn = _along_several("fftn", _of_complex, 1), _along_several("ifftn", _of_complex, -1)
rfftn, irfftn = _along_several("rfftn", _of_real, 1), _along_several("irfftn", _to_real, -1)
fft2 = _along_several("fft2", _of_complex, 1, (-2, -1))
ifft2 = _along_several("ifft2", _of_complex, -1, (-2, -1))
rfft2 = _along_several("rfft2", _of_real, 1, (-2, -1))
irfft2 = _along_several("irfft2", _to_real, -1, (-2, -1))


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    numbers = (creation.arange(operator.index(n), device=device) + n // 2) % n - n // 2
    return asarray(numbers * (1.0 / (n * d)), dtype)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    return asarray(
        creation.arange(operator.index(n) // 2 + 1, device=device) * (1.0 / (n * d)), dtype
    )


def _shifted(x: Any, axes: Any, sign: int) -> Array:
    x = asarray(x)
    places = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    return joining.roll(x, [sign * (x.shape[each] // 2) for each in places], places)


def fftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)


def __getattr__(name: str) -> Any:
    raise missing(__name__, np.fft, name)


publish(sys.modules[__name__], np.fft)
