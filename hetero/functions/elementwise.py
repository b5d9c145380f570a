"""Functions of each element, or of its neighbours, that are not ufuncs."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import formula
from hetero.expressions.conversion import BOOL, asarray, delivered, operands, typed
from hetero.functions import indexing, joining, views
from hetero.functions.joining import along


def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if (x is None) != (y is None):
        raise ValueError("either both or neither of x and y should be given")
    return indexing.nonzero(condition) if x is None else indexing.selected(condition, x, y)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    dtype = conversion.common_type(operands(*choicelist, default))
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        default = indexing.selected(condition, choice, default, dtype)
    return default


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    (src,), dst = operands(src), conversion.destination(dst)
    if type(src) is Array and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"cannot cast from {src.dtype} to {dst.dtype} by the rule {casting!r}.")
    dst[...] = src if where is True else indexing.selected(where, src, dst, dst.dtype)


def clip(
    a: Any,
    /,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
) -> Array:
    a, template, given = asarray(a), "{0}", []
    for name, bound in (
        ("maximum", a_min if min is None else min),
        ("minimum", a_max if max is None else max),
    ):
        if type(bound) is int and a.dtype.kind in "iu":  # it may be beyond the array's type
            bound = sorted((np.iinfo(a.dtype).min, bound, np.iinfo(a.dtype).max))[1]
        if bound is not None:
            given.append(bound)
            template = f"np.{name}({template}, {{{len(given)}}})"
    values = operands(a, *given)
    return delivered(typed(template, conversion.common_type(values), *values), out, "same_kind")


def round(a: Any, decimals: int = 0, out: Any = None) -> Array:
    a, digits = asarray(a), operator.index(decimals)
    if a.dtype.kind in "biu" and digits >= 0:
        return delivered(conversion.astype(a, np.float16 if a.dtype == BOOL else a.dtype), out)
    step = "np.rint({0} * {1}) / {1}" if digits > 0 else "np.rint({0} / {1}) * {1}"
    if a.dtype.kind == "c":
        return delivered(complex_from(round(a.real, digits), round(a.imag, digits)), out)
    wide = conversion.common_type([a, 1.0])
    result = typed(step, wide, a, 10.0 ** abs(digits)) if digits else typed("np.rint({})", wide, a)
    return delivered(asarray(result, a.dtype), out)


def complex_from(real: Any, imag: Any) -> Array:
    dtype = np.result_type(real.dtype, np.complex64)
    return formula(f"np.{dtype.name}(complex({{0}}, {{1}}))", dtype, real, imag)


def fix(x: Any, out: Any = None) -> Array:
    return delivered(np.trunc(asarray(x)), out)  # type: ignore[arg-type]


def angle(z: Any, deg: bool = False) -> Any:
    z = asarray(z)
    result = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return result * (180 / np.pi) if deg else result


def sinc(x: Any) -> Any:
    x = asarray(x) * np.pi
    return typed("np.sin({0}) / {0} if {0} else {0} * {0} + 1", x.dtype, x)


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = asarray(x)
    if x.dtype.kind == "c":
        result = complex_from(*(nan_to_num(e, True, nan, posinf, neginf) for e in (x.real, x.imag)))
    elif x.dtype.kind == "f":
        most = np.finfo(x.dtype).max
        ends = most if posinf is None else posinf, -most if neginf is None else neginf
        template = "{1} if {0} != {0} else {2} if {0} == np.inf else {3} if {0} == -np.inf else {0}"
        result = typed(template, x.dtype, x, nan, *ends)
    else:
        result = conversion.astype(x, x.dtype)
    return delivered(result, None if copy else x)


def isposinf(x: Any) -> Any:
    return asarray(x) == np.inf


def isneginf(x: Any) -> Any:
    return asarray(x) == -np.inf


def isreal(x: Any) -> Any:
    return views.imag(x) == 0


def iscomplex(x: Any) -> Any:
    return views.imag(x) != 0


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Array:
    values = operands(a, b, rtol, atol)
    template = "(abs({0} - {1}) <= ({3} + {2} * abs({1})).real) & np.isfinite({1}) | ({0} == {1})"
    template += " | np.isnan({0}) & np.isnan({1})" * bool(equal_nan)
    return typed(template, conversion.common_type([*values[:2], 1.0]), *values, result=BOOL)


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    first, second = conversion.arrays(a1, a2)
    if first.shape != second.shape:
        return asarray(False, device=first.device)
    are_equal = first == second
    return (are_equal | np.isnan(first) & np.isnan(second) if equal_nan else are_equal).all()


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    a = asarray(a)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    place = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        thin = (*a.shape[:place], 1, *a.shape[place + 1 :])
        parts = conversion.arrays(*(each for each in (prepend, a, append) if each is not None))
        a = joining.concatenate(
            [e if e.ndim else views.broadcast_to(e, thin) for e in parts], place
        )
    for _ in range(n):
        later, earlier = a[along(place, slice(1, None))], a[along(place, slice(-1))]
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a  # type: ignore[no-any-return]


def gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    f = asarray(f)
    axes = range(f.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, f.ndim)
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    f = asarray(f, conversion.common_type([f, 1.0]))
    results = tuple(_slope(f, *each) for each in zip(axes, spacings, strict=True))
    return results[0] if len(results) == 1 else results


def _slope(f: Array, axis: int, spacing: Any) -> Array:
    if f.shape[axis] < 2:
        raise ValueError("a gradient needs at least two elements along each axis.")
    result = conversion.astype(f, f.dtype)
    out, line = views.moveaxis(result, axis, -1), views.moveaxis(f, axis, -1)
    if np.ndim(spacing):
        gaps = diff(asarray(conversion.arrays(f, spacing)[1], float))
        slopes = diff(line) / gaps
        before, after = gaps[:-1], gaps[1:]
        out[..., 1:-1] = (slopes[..., :-1] * after + slopes[..., 1:] * before) / (before + after)
        out[..., 0], out[..., -1] = slopes[..., 0], slopes[..., -1]
    else:
        out[..., 1:-1] = (line[..., 2:] - line[..., :-2]) / (2.0 * spacing)
        out[..., 0] = (line[..., 1] - line[..., 0]) / spacing
        out[..., -1] = (line[..., -1] - line[..., -2]) / spacing
    return result


def polyval(p: Any, x: Any) -> Any:
    x = conversion.arrays(x, *[p] * isinstance(p, Array))[0]
    terms = views.unstack(p) if isinstance(p, Array) else np.asarray(p)
    result = 0 * x
    for each in terms:
        result = result * x + each
    return result


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:  # noqa: N803
    x = asarray(x)
    count = len(x) if N is None else N
    powers = conversion.positions((count,), x.device)
    return x[:, None] ** (powers if increasing else count - 1 - powers)


def unwrap(p: Any, axis: int = -1, *, period: float = 2 * np.pi) -> Any:
    p = views.moveaxis(asarray(p) + 0.0, axis, -1)
    steps, half = diff(p), period / 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    p[..., 1:] += where(abs(steps) < half, 0, wrapped - steps).cumsum(-1)
    return views.moveaxis(p, -1, axis)
