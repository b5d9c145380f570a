"""Random arrays, as in `numpy.random`, from the Philox generator of `ht.random`.

A generator gives each element that it ever makes an index of its own, and the element depends only
on the seed and that index. So the streams are the same on every device, but are not NumPy's.
Users' saved results depend on them, so they must never change.
"""

import math
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import broadcast, formula
from hetero.expressions.conversion import INDEX, asarray, delivered, positions
from hetero.expressions.operations import spelling
from hetero.functions import indexing, reductions, sorting
from hetero.numpy.namespaces import missing, publish
from hetero.runtime.dtypes import shape_of
from hetero.runtime.launch.interceptors import refuse_in_capture

__all__ = [
    "Generator", "binomial", "choice", "default_rng", "exponential", "normal", "permutation",
    "poisson", "rand", "randint", "randn", "random", "seed", "shuffle", "standard_normal",
    "uniform",
]  # fmt: skip

# In the formulas, @ stands for the seed, the element's index and the float type, as arguments.
_UNIFORM, _NORMAL = "routines.uniform(@)", "routines.normal(@)"
_EXPONENTIAL = "routines.exponential(@)"
_UINT64 = np.dtype(np.uint64)

_counting = threading.Lock()


def _require(name: str, value: Any, test: Callable[[Any], Any], words: str) -> None:
    """Checking a device array waits for it."""
    holds = test(
        value if type(value) in conversion.NUMBERS or type(value) is Array else np.asarray(value)
    )
    if not (holds.all() if hasattr(holds, "all") else holds):
        raise ValueError(f"{name} must be {words}.")


def _not_negative(**values: Any) -> None:
    for name, value in values.items():
        _require(name, value, lambda each: each >= 0, "0 or more")


def _positive(**values: Any) -> None:
    for name, value in values.items():
        _require(name, value, lambda each: each > 0, "more than 0")


class Generator:
    """Makes random arrays on the current device. Get one from `default_rng`."""

    def __init__(self, seed: Any = None) -> None:
        sequence = (
            seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        )
        self._seed = sequence.generate_state(1, np.uint64)[0]
        self._used = 0

    def _numbers(self, size: Any, parameters: list[Any]) -> tuple[Array, int]:
        """The positions in the result, and the index of the first."""
        refuse_in_capture(
            "a generator's random numbers",
            "Each run would repeat them. Call ht.random in a kernel, with a step from an array.",
        )
        common = broadcast((), *map(np.shape, parameters))
        shape = common if size is None else shape_of(size, "size")
        if broadcast(shape, common) != shape:
            raise ValueError(f"size is {shape}, but the parameters have shape {common}.")
        with _counting:
            first, self._used = self._used, self._used + math.prod(shape)
        return positions(shape, conversion.device_among(parameters)), first

    def _drawn(
        self, template: str, size: Any, *given: Any, dtype: Any = None, result: Any = None
    ) -> Array:
        parameters = conversion.operands(*given)
        numbers, first = self._numbers(size, parameters)
        kind = conversion.chosen(dtype, float, numbers.device)
        if kind.char not in "fd":
            raise TypeError(f"random floats are float32 or float64, not {kind}.")
        count, name = len(given), spelling(kind)
        text = template.format(*(f"{name}({{{k}}})" for k in range(count)))
        text = text.replace("@", f"{{{count}}}, {{{count + 1}}} + {{{count + 2}}}, {name}")
        values = (each if type(each) is Array else float(each) for each in parameters)
        return formula(
            text, kind if result is None else result, *values, self._seed, numbers, first
        )

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Array:
        return delivered(
            self._drawn(_UNIFORM, size if out is None else out.shape, dtype=dtype), out
        )

    def standard_normal(self, size: Any = None, dtype: Any = None, out: Any = None) -> Array:
        return delivered(self._drawn(_NORMAL, size if out is None else out.shape, dtype=dtype), out)

    def standard_exponential(self, size: Any = None, dtype: Any = None) -> Array:
        return self._drawn(_EXPONENTIAL, size, dtype=dtype)

    def standard_cauchy(self, size: Any = None) -> Array:
        return self._drawn(f"np.tan(np.pi * ({_UNIFORM} - 0.5))", size)

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = None) -> Array:
        _not_negative(shape=shape)
        return self._drawn("routines.gamma(@, {0})", size, shape, dtype=dtype)

    def standard_t(self, df: Any, size: Any = None) -> Array:
        _positive(df=df)
        return self._drawn(
            f"{_NORMAL} * np.sqrt({{0}} / 2 / routines.gamma(@, {{0}} / 2))", size, df
        )

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
        return self._drawn(f"{{0}} + ({{1}} - {{0}}) * {_UNIFORM}", size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        _not_negative(scale=scale)
        return self._drawn(f"{{0}} + {{1}} * {_NORMAL}", size, loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Array:
        _not_negative(scale=scale)
        return self._drawn(f"{{0}} * {_EXPONENTIAL}", size, scale)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        _not_negative(scale=scale)
        return self._drawn(
            f"{{0}} + {{1}} * ({_EXPONENTIAL} - routines.exponential(@, 1))", size, loc, scale
        )

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Array:
        _not_negative(scale=scale)
        return self._drawn(f"{{0}} * np.sqrt(2 * {_EXPONENTIAL})", size, scale)

    def weibull(self, a: Any, size: Any = None) -> Array:
        _positive(a=a)
        return self._drawn(f"{_EXPONENTIAL} ** (1 / {{0}})", size, a)

    def pareto(self, a: Any, size: Any = None) -> Array:
        _positive(a=a)
        return self._drawn(f"np.expm1({_EXPONENTIAL} / {{0}})", size, a)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
        _not_negative(shape=shape, scale=scale)
        return self._drawn("{1} * routines.gamma(@, {0})", size, shape, scale)

    def chisquare(self, df: Any, size: Any = None) -> Array:
        _positive(df=df)
        return self._drawn("2 * routines.gamma(@, {0} / 2)", size, df)

    def beta(self, a: Any, b: Any, size: Any = None) -> Array:
        _positive(a=a, b=b)
        return self._drawn("routines.beta(@, {0}, {1})", size, a, b)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Array:
        _require("lam", lam, lambda each: (each >= 0) & (each < 2**62), "from 0 to 2**62")
        return self._drawn("routines.poisson(@, {0})", size, lam, result=INDEX)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        _not_negative(n=n)
        _require("p", p, lambda each: (each >= 0) & (each <= 1), "from 0 to 1")
        return self._drawn("routines.binomial(@, {0}, {1})", size, n, p, result=INDEX)

    def geometric(self, p: Any, size: Any = None) -> Array:
        _require("p", p, lambda each: (each > 0) & (each <= 1), "more than 0, and at most 1")
        return self._drawn(
            f"np.int64({_EXPONENTIAL} / -np.log1p(-{{0}})) + 1", size, p, result=INDEX
        )

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        """Like NumPy's. The small matrix `cov` is factored on the host."""
        variances, axes = np.linalg.eigh(np.asarray(cov, float))
        if variances.min(initial=0) < -1e-8 * abs(variances).max(initial=0):
            raise ValueError("covariance is not symmetric positive-semidefinite.")
        normals = self.standard_normal((*shape_of(() if size is None else size, "size"), len(axes)))
        factor = (axes * np.sqrt(variances.clip(0))).T.astype(normals.dtype)
        return normals @ factor + asarray(mean, normals.dtype)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Array:
        low, high = (0, low) if high is None else (low, high)
        low, high = (
            int(e) if isinstance(e, np.integer) else e for e in conversion.operands(low, high)
        )
        wanted, last = np.dtype(dtype), high if endpoint else high - 1
        least, most = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
        _require(
            "high",
            last,
            lambda e: (least <= low) & (low <= e) & (e <= most),
            f"above low, and both must suit {wanted}",
        )
        numbers, first = self._numbers(size, [low, last])
        ends = (
            e if type(e) is Array else np.uint64(operator.index(e) % 2**64) for e in (low, last)
        )
        draw = "routines.integer({2}, {3} + {4}, np.uint64({0}), np.uint64({1}) - np.uint64({0}))"
        return formula(f"{spelling(wanted)}({draw})", wanted, *ends, self._seed, numbers, first)

    def permutation(self, x: Any, axis: int = 0) -> Array:
        if not np.ndim(x):
            return sorting.argsort(self.integers(2**64, size=operator.index(x), dtype=_UINT64))
        x = asarray(x)
        with x.device:
            return indexing.take(x, self.permutation(x.shape[axis]), axis)

    def shuffle(self, x: Array, axis: int = 0) -> None:
        if not isinstance(x, Array):
            raise TypeError(f"shuffle takes a ht.Array, not a {type(x).__name__}. Use permutation.")
        x[...] = self.permutation(x, axis)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0
    ) -> Array:
        with conversion.device_among([a, p]):
            count = np.shape(a)[axis] if np.ndim(a) else operator.index(a)
            shape = shape_of(() if size is None else size, "size")
            if math.prod(shape) > count and not (replace and count):
                raise ValueError(f"{math.prod(shape)} cannot be chosen from {count}.")
            if p is not None:
                places = self._weighted(asarray(p, float), count, shape, replace)
            elif replace:
                places = self.integers(max(count, 1), size=shape)
            else:
                places = self.permutation(count)[: math.prod(shape)].reshape(shape, copy=True)
            return indexing.take(a, places, axis) if np.ndim(a) else places

    def _weighted(self, p: Array, count: int, shape: tuple[int, ...], replace: bool) -> Any:
        if p.shape != (count,) or not ((p >= 0).all() & (abs(p.sum() - 1) < 1e-4)):
            raise ValueError(f"p must be {count} probabilities, whose sum is 1.")
        if replace:
            ends = reductions.cumsum(p)
            return sorting.searchsorted(ends / ends[-1:], self.random(shape), "right")
        if (p > 0).sum() < math.prod(shape):
            raise ValueError("Fewer non-zero entries in p than size")
        # Each item waits a random time, which is shorter the likelier it is.
        order = sorting.argsort(self.standard_exponential(count) / p)
        return order[: math.prod(shape)].reshape(shape, copy=True)


def default_rng(seed: Any = None) -> Generator:
    """A new generator. The same seed gives the same numbers, on every device."""
    return seed if isinstance(seed, Generator) else Generator(seed)


_shared = Generator()  # for NumPy's older functions
random, standard_normal, uniform = _shared.random, _shared.standard_normal, _shared.uniform
normal, choice = _shared.normal, _shared.choice
exponential, poisson, binomial = _shared.exponential, _shared.poisson, _shared.binomial
permutation, shuffle = _shared.permutation, _shared.shuffle


def seed(seed: Any = None) -> None:
    vars(_shared).update(vars(Generator(seed)))


def rand(*shape: int) -> Array:
    return random(shape)


def randn(*shape: int) -> Array:
    return standard_normal(shape)


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Array:
    return _shared.integers(low, high, size, dtype)


def __getattr__(name: str) -> Any:
    raise missing(__name__, np.random, name)


publish(sys.modules[__name__], np.random)
