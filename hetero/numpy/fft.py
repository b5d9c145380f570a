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
from hetero.expressions.building import formula, lent
from hetero.expressions.conversion import asarray, delivered, positions, rearranged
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


def _transformed(x: Array, axis: int, sign: int, scale: float, is_spare: bool = False) -> Array:
    """The transform of a complex array along one axis, times `scale`. It may reuse a spare `x`."""
    shape, length = x.shape, x.shape[axis]
    if not x.size or length == 1:
        return conversion.astype(x, x.dtype) if scale == 1 else x * scale
    if (passes := passes_of(length)) is None:
        return _by_convolution(x, axis, sign, scale)  # type: ignore[no-any-return]
    source = region_of(x.reshape(math.prod(shape[:axis]), length, math.prod(shape[axis + 1 :])))
    plan = plan_for(source.form, passes)
    is_reused = is_spare and plan.works_in_place and source.is_dense and not source.offset
    result = source if is_reused else Region.allocate(x.device, source.shape, x.dtype)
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


def _of_complex(a: Any, n: Any, axis: int, norm: Any, sign: int, is_spare: bool = False) -> Array:
    x = _complex(a)
    length, place, scale = _checked(x, n, axis, norm, sign)
    return _transformed(_resized(x, place, length), place, sign, scale, is_spare)


def _at(x: Array, axis: int, length: int, template: str, number: int) -> Array:
    """`length` elements along an axis. The template gives their places, from `{0}` and `number`."""
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return remapped(
        x, shape, lambda k, own: of_positions(template, own, number) if k == axis else own
    )


def _half_turn(length: int, dtype: Dtype, device: Device) -> Array:
    return _roots(positions((length // 2 + 1,), device), length, dtype)


def _turns(x: Array, axis: int, length: int, count: int) -> Array:
    """The first `count` roots for a length, along an axis of `x`."""
    return _table(_half_turn, length, x.dtype, x.device)[:count, *[None] * (x.ndim - 1 - axis)]  # type: ignore[no-any-return]


def _of_real(a: Any, n: Any, axis: int, norm: Any, sign: int) -> Any:
    """An even length takes a transform of half that, with the odd elements as imaginary parts."""
    if (x := asarray(a)).dtype.kind == "c":
        raise TypeError("this transform takes real numbers. Use fft, or pass the .real part.")
    length, place, scale = _checked(x, n, axis, norm, sign)
    half, dtype = length // 2, conversion.common_type([x, 1j])
    if length % 2:
        return _of_complex(x, n, axis, norm, sign)[along(place, slice(half + 1))].copy()
    x = _resized(x, place, length)
    evens, odds = (x[along(place, slice(first, None, 2))] for first in (0, 1))
    z = _transformed(
        formula(f"{spelling(dtype)}(complex({{0}}, {{1}}))", dtype, evens, odds),
        place,
        1,
        scale / 2,
    )
    both = (_at(z, place, half + 1, each, half) for each in ("{0} % {1}", "({1} - {0}) % {1}"))
    template = "{0} + np.conj({1}) - 1j * {2} * ({0} - np.conj({1}))"
    result = formula(template, dtype, *both, _turns(z, place, length, half + 1))
    return result if sign > 0 else result.conj()


def _to_real(a: Any, n: Any, axis: int, norm: Any, sign: int) -> Any:
    x = _complex(a)
    n = 2 * (x.shape[normalize_axis_index(axis, x.ndim)] - 1) if n is None else n
    length, place, scale = _checked(x, n, axis, norm, sign)
    x, half = _resized(x.conj() if sign > 0 else x, place, length // 2 + 1), length // 2
    if length % 2:
        whole = _at(x, place, length, "min({0}, {1} - {0})", length)
        places = positions(whole.shape, x.device, place)
        whole = formula("np.conj({0}) if {1} > {2} else {0}", x.dtype, whole, places, half)
        return _transformed(whole, place, -1, scale).real.copy()
    # The reverse of `_of_real`. The first element and the last count as real.
    ends = x[along(place, slice(half))], x[along(place, slice(half, 0, -1))]
    places = positions(ends[0].shape, x.device, place)
    z = formula(
        "{0} + np.conj({1}) + 1j * np.conj({2}) * ({0} - np.conj({1}))",
        x.dtype,
        *(
            formula(f"{{0}} if {{1}} else {spelling(x.dtype)}({{0}}.real)", x.dtype, e, places)
            for e in ends
        ),
        _turns(x, place, length, half),
    )
    z = _transformed(z, place, -1, scale)
    if place == x.ndim - 1 and region_of(z).is_dense:
        return z.view(z.real.dtype)
    shape = (*x.shape[:place], length, *x.shape[place + 1 :])
    return joining.stack([z.real, z.imag], place + 1).reshape(shape)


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
        given = x
        for transform, length, place in steps if last is _to_real else steps[::-1]:
            spare = {"is_spare": x is not given} if transform is _of_complex else {}
            x = transform(x, length, place, norm, sign, **spare)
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
