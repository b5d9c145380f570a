"""Counts, quantiles and covariances."""

import math
import operator
from typing import Any

import numpy as np

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import apply, formula
from hetero.expressions.conversion import INDEX, asarray, delivered, typed
from hetero.expressions.operations import element_formula, spelling
from hetero.functions import elementwise, indexing, joining, sorting, views
from hetero.functions.creation import linspace
from hetero.functions.reducing import axes_in, count_along
from hetero.language.gradients import stop_gradient
from hetero.runtime.device.devices import scope, state_of
from hetero.runtime.memory.storage import contents_of, region_of

# For each method, the rank that it takes from one that lies between two.
_RANKS = {
    "linear": "{}",
    "lower": "np.floor({})",
    "higher": "np.ceil({})",
    "nearest": "np.rint({})",
    "midpoint": "(np.floor({0}) + np.ceil({0})) / 2",
}
_BETWEEN = "{0} + ({1} - {0}) * {2} if {2} < 0.5 else {1} - ({1} - {0}) * (1 - {2})"


def _totals(bins: Array, weights: Any, count: int) -> Array:
    """How many elements, or how much weight, each bin has. Bin -1 stands for none."""
    device = bins.device
    if weights is not None and (weights := asarray(weights, device=device)).shape != bins.shape:
        raise ValueError(
            f"weights has shape {weights.shape}, but the data have shape {bins.shape}."
        )
    if weights is not None and weights.dtype.kind == "c":
        raise TypeError("weights must be real. Count their .real and their .imag apart.")
    is_count = weights is None or weights.dtype.kind in "biu"
    dtype = INDEX if is_count else conversion.usable(float, device)
    if not state_of(device).properties.supports_64_bit_atomics:
        dtype = np.dtype(f"{dtype.kind}4")
    totals = creation.zeros(count, dtype, device)
    term = "1" if weights is None else f"{spelling(dtype)}({{2}})"
    statement = f"if {{1}} >= 0: atomics.atomic_add({{0}}, int({{1}}), {term})"
    indexing.effect(statement, [totals], bins, *[weights] * (weights is not None))
    return asarray(totals, INDEX) if is_count else totals


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    x = asarray(x)
    if x.ndim != 1 or (x.dtype.kind not in "biu" and x.size):
        raise (ValueError if x.ndim != 1 else TypeError)(
            f"bincount takes a vector of integers, not {x.dtype} of shape {x.shape}."
        )
    if minlength < 0 or (x.size and x.dtype.kind == "i" and x.min() < 0):
        raise ValueError("neither the elements nor minlength may be negative.")
    totals = _totals(x, weights, max(int(x.max()) + 1 if x.size else 0, minlength))
    return totals if weights is None else asarray(totals, float)


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    a = asarray(a)
    if isinstance(bins, str):
        raise ValueError(f"bins={bins!r} is missing. Pass a number of bins, or their edges.")
    if np.ndim(bins):
        edges = conversion.arrays(a, bins)[1]
        if edges.ndim != 1 or (edges[1:] < edges[:-1]).any():
            raise ValueError("`bins` must be a vector that increases monotonically.")
        return edges
    if operator.index(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    ends = range if range is not None else (a.min(), a.max()) if a.size else (0, 1)
    low, high = (each.numpy()[()] if isinstance(each, Array) else each for each in ends)
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(
            f"the range of a histogram must be finite and in order, not [{low}, {high}]."
        )
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    dtype = conversion.common_type([a, 1.0, low, high])
    edges = linspace(low, high, bins + 1, dtype=dtype, device=a.device)
    if scope.tape and any(isinstance(each, Array) for each in ends):
        line = linspace(ends[0], ends[1], bins + 1, dtype=dtype, device=a.device)
        return edges + (line - stop_gradient(line))
    return edges


def _bins_of(a: Array, edges: Array, *, are_even: bool) -> Array:
    dtype = conversion.common_type([a, edges])
    routine = "even_bin" if are_even else "uneven_bin"
    operation = element_formula(
        f"routines.{routine}({{0}}, {spelling(dtype)}({{1}}))", INDEX, 2, 1, 1
    )
    return apply(operation, [region_of(asarray(edges, dtype)), contents_of(a)], a.shape)


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    a = asarray(a)
    edges = histogram_bin_edges(a, bins, range)
    weights = None if weights is None else conversion.arrays(a, weights)[1]
    totals = _totals(_bins_of(a, edges, are_even=not np.ndim(bins)), weights, len(edges) - 1)
    if density:
        return totals / asarray(elementwise.diff(edges), float) / totals.sum(), edges
    return totals if weights is None else asarray(totals, weights.dtype), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    data = [asarray(each, float) for each in conversion.arrays(x, y)]
    given = bins if hasattr(bins, "__len__") and len(bins) == 2 else (bins, bins)
    edges = list(map(histogram_bin_edges, data, given, (None, None) if range is None else range))
    shape = len(edges[0]) - 1, len(edges[1]) - 1
    both = (_bins_of(data[k], edges[k], are_even=not np.ndim(given[k])) for k in (0, 1))
    flat = formula(
        "np.int64({0} * {2} + {1} if min({0}, {1}) >= 0 else -1)", INDEX, *both, shape[1]
    )
    totals = asarray(_totals(flat, weights, math.prod(shape)), float).reshape(shape)
    if density:
        totals = (
            totals / elementwise.diff(edges[0])[:, None] / elementwise.diff(edges[1]) / totals.sum()
        )
    return totals, edges[0], edges[1]


def _sorted_lines(a: Array, axis: Any) -> Array:
    axes = axes_in(axis, a.ndim)
    moved = views.moveaxis(a, axes, range(-len(axes), 0))
    return sorting.sort(moved.reshape(*moved.shape[: a.ndim - len(axes)], count_along(a, axis)))


def _quantiles(a: Any, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Any:
    """With `q` None, it is the median, which is the mean of the middle two."""
    a, shares = asarray(a), np.asarray(0.5 if q is None else q)
    if method not in _RANKS:
        raise ValueError(f"the method {method!r} is missing. There are {', '.join(_RANKS)}.")
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("a quantile must be from 0 to 1, and a percentile from 0 to 100.")
    lines, axes = _sorted_lines(a, axis), axes_in(axis, a.ndim)
    kept = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    is_weak = q is None or type(q) in conversion.PYTHON_NUMBERS
    dtype = conversion.common_type([a, 1.0 if is_weak else shares.dtype.type(1) * 1.0])
    if not lines.shape[-1]:
        return creation.full((*shares.shape, *kept), np.nan, dtype, a.device)
    wide = conversion.usable(float, a.device)
    share = (
        float(shares)
        if not shares.ndim
        else asarray(shares.ravel().tolist(), wide, device=a.device)
    )
    count = (lines == lines).sum(-1, keepdims=True) if skips_nan else lines.shape[-1]
    with a.device:
        rank = typed(_RANKS[method], wide, typed("max({} - 1, 0) * {}", wide, count, share))
    rank = conversion.expanded(rank, (*lines.shape[:-1], shares.size))
    low, high = (
        indexing.take_along_axis(lines, asarray(f(rank), INDEX)) for f in (np.floor, np.ceil)
    )
    if method in ("lower", "higher", "nearest"):
        result = low
    elif q is None:
        result = typed("({0} + {1}) / 2 if {0} != {1} else {0}", dtype, low, high)
    else:
        result = typed(_BETWEEN, dtype, low, high, rank % 1)
    if not skips_nan:
        result = indexing.selected(lines[..., -1:] != lines[..., -1:], lines[..., -1:], result)
    return views.moveaxis(result, -1, 0).reshape((*shares.shape, *kept))


def _quantile_by(name: str, whole: int) -> Any:
    def quantile(
        a: Any, q: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False,
        method: str = "linear", keepdims: bool = False,
    ) -> Array:  # fmt: skip
        q = (q if type(q) in conversion.PYTHON_NUMBERS else np.asarray(q)) / whole
        return delivered(_quantiles(a, q, axis, method, keepdims, name.startswith("nan")), out)

    quantile.__name__ = quantile.__qualname__ = name
    return quantile


quantile, nanquantile = _quantile_by("quantile", 1), _quantile_by("nanquantile", 1)
percentile, nanpercentile = _quantile_by("percentile", 100), _quantile_by("nanpercentile", 100)


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    return delivered(_quantiles(a, None, axis, "linear", keepdims, False), out)


def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    return delivered(_quantiles(a, None, axis, "linear", keepdims, True), out)


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    given = conversion.arrays(m, *[y] * (y is not None))
    if any(each.ndim > 2 for each in given):
        raise ValueError("cov takes vectors or matrices.")
    parts = [views.atleast_2d(each if rowvar else each.T) for each in given]
    x = parts[0] if y is None else joining.concatenate(parts)
    x = asarray(x, complex if x.dtype.kind == "c" else float)
    x = x - x.mean(1, keepdims=True)
    freedom = max(x.shape[1] - ((not bias) if ddof is None else ddof), 0)
    result = x @ (x.T.conj() if x.dtype.kind == "c" else x.T) / freedom
    return result.squeeze() if len(x) == 1 else result


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    if not (both := cov(x, y, rowvar)).ndim:
        return both / both
    spread: Any = np.sqrt(views.diagonal(both).real)
    result = both / spread[:, None] / spread
    return result if result.dtype.kind == "c" else elementwise.clip(result, -1, 1)
