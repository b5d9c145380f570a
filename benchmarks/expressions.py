"""hetero.numpy beside our own kernels, JAX, NumPy, SciPy and CuPy. Peers run the same functions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np

import hetero as ht
import hetero.numpy as hnp
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race, uniform
from hetero.backends.cores import usable_cores

_RATE, _VOLATILITY = 0.02, 0.3
_TERMS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153)
_ITERATIONS = 50


def _normal_below(xp, d):
    """The normal distribution function, by formula 26.2.17 of Abramowitz and Stegun."""
    k, series = 1 / (1 + 0.2316419 * abs(d)), 0.0
    for term in _TERMS:
        series = (series + term) * k
    tail = series * xp.exp(-0.5 * d * d) * (1 / math.sqrt(math.tau))
    return xp.where(d > 0, 1 - tail, tail)


def black_scholes(xp, price, strike, years):
    spread = _VOLATILITY * xp.sqrt(years)
    d = (xp.log(price / strike) + (_RATE + 0.5 * _VOLATILITY**2) * years) / spread
    discounted = strike * xp.exp(-_RATE * years)
    return price * _normal_below(xp, d) - discounted * _normal_below(xp, d - spread)


def jacobi(xp, u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def softmax(xp, x):
    weights = xp.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@ht.kernel
def _black_scholes(out, price, strike, years):
    i = ht.global_id()
    out[i] = black_scholes(np, price[i], strike[i], years[i])


@ht.kernel
def _jacobi(out, u):
    i, j = ht.global_id()
    out[i, j] = 0.25 * (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2])


@ht.kernel
def _softmax(out, x):
    i = ht.global_id()
    top = x[i].max()
    out[i] = np.exp(x[i] - top) / np.exp(x[i] - top).sum()


def conjugate_gradients(xp, b):
    """Solve Poisson's equation on a grid whose border is zero."""
    x, r, p, product = xp.zeros_like(b), b.copy(), b.copy(), xp.zeros_like(b)
    squared = (r * r).sum()
    for _ in range(_ITERATIONS):
        product[1:-1, 1:-1] = (
            4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]
        )
        step = squared / (p * product).sum()
        x += step * p
        r -= step * product
        before, squared = squared, (r * r).sum()
        if squared < 1e-20:
            break
        p = r + squared / before * p
    return x


def on_cpu() -> Iterator[Row]:
    with ht.device("cpu"):
        yield from _fused(4096)
        yield from _small(np, None, 0.5)
        yield from _sort(np, 1 if usable_cores() < 16 else 4)
        fft = partial(peer_module("scipy.fft").fft2, workers=-1)
        yield from _fourier(np, fft, "scipy.fft", 1)


def on_cuda() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    cupy = peer_module("cupy")
    with ht.device("cuda") as gpu:
        yield from _fused(8192)
        yield from _small(cupy, 1, 1)
        yield from _sort(cupy, 0.8)
        yield from _fourier(cupy, cupy.fft.fft2, "CuPy", 0.5)
    for device in ht.devices("opencl"):
        if device.model == gpu.model:
            with device:
                yield from _sort(cupy, 0.6)


def _ours(function: Callable[..., ht.Array], *hosts: np.ndarray) -> Contender:
    """A result that nothing reads is never computed, so each run asks for its own."""
    arrays = list(map(hnp.asarray, hosts))

    def run() -> ht.Array:
        result = function(*arrays)
        result.strides  # noqa: B018  (asking for these queues its kernels)
        return result

    return keeping("hetero", run, wait=ht.current_device().synchronize)


def _library(
    xp: ModuleType, function: Callable, *hosts: np.ndarray, target: float | None
) -> Contender:
    run = partial(function, *map(xp.asarray, hosts))
    if xp is np:
        return keeping("NumPy", run, target=target)
    return keeping("CuPy", run, xp.asnumpy, target, xp.cuda.Device().synchronize)


def _jitted(function: Callable, hosts: list[np.ndarray]) -> Iterator[Contender]:
    try:
        jax = peer_module("jax")
    except AbsentError as absent:
        print(f"{function.__name__}: not measured with JAX, because {absent}")
        return
    place = jax.devices("cpu" if ht.current_device().name == "cpu" else "gpu")[0]
    run = partial(jax.jit(partial(function, jax.numpy)), *(jax.device_put(e, place) for e in hosts))
    last = [run()]
    ours = Contender("jax.jit", lambda: last.__setitem__(0, run()), lambda: np.asarray(last[0]), 1)
    yield replace(ours, wait=partial(jax.block_until_ready, last))


def _fused(side: int) -> Iterator[Row]:
    options = [
        5 + 25 * uniform(side**2),
        1 + 99 * uniform(side**2, seed=1),
        1 + uniform(side**2, seed=2),
    ]
    for function, kernel, hosts, rank in (
        (black_scholes, _black_scholes, options, 1),
        (jacobi, _jacobi, [uniform((side, side))], 2),
        (softmax, _softmax, [uniform((4 * side, side // 4))], 1),
    ):
        expected = function(np, *hosts)
        out, ours = hnp.empty_like(expected), _ours(partial(function, hnp), *hosts)
        run = partial(kernel[out.shape[:rank]], out, *map(ht.array, hosts))
        own = Contender("our own kernel", run, out.numpy, 0.9, ht.synchronize)
        every = [ours, own, *_jitted(function, hosts)]
        shift = 1.0 * (function is black_scholes)  # a price near zero has few correct digits
        every = [replace(e, result=partial(lambda e: e.result() + shift, e)) for e in every]  # noqa: B023
        name = f"{function.__name__} as expressions"
        yield from race(name, expected + shift, *every, tolerance=1e-4, rounds=5)


def _small(xp: ModuleType, of_sum: float | None, of_solver: float) -> Iterator[Row]:
    def add(a, b, c):
        c[...] = a + b
        return c

    hosts = [uniform(100, seed=seed) for seed in range(3)]
    ours = keeping("hetero", partial(add, *map(ht.array, hosts)), wait=ht.synchronize)
    expected = hosts[0] + hosts[1]
    yield from race(
        "c[...] = a + b, 100 elements", expected, ours, _library(xp, add, *hosts, target=of_sum)
    )
    b = np.pad(uniform((62, 62), np.float64), 1)
    peer = _library(xp, partial(conjugate_gradients, xp), b, target=of_solver)
    ours = _ours(partial(conjugate_gradients, hnp), b)
    yield from race(
        f"{_ITERATIONS} conjugate gradients, 64 x 64", conjugate_gradients(np, b), ours, peer
    )


def _sort(xp: ModuleType, target: float) -> Iterator[Row]:
    host = np.random.default_rng(0).standard_normal(2**26, np.float32)
    peer, name = (
        _library(xp, xp.sort, host, target=target),
        f"sort 2**26 float32, {ht.current_device()}",
    )
    yield from race(name, np.sort(host), _ours(hnp.sort, host), peer, rounds=3, tolerance=0)


def _fourier(xp: ModuleType, function: Callable, name: str, target: float) -> Iterator[Row]:
    host = (uniform((4096, 8192)) - 0.5).view(np.complex64)
    every = (
        _ours(hnp.fft.fft2, host),
        replace(_library(xp, function, host, target=target), name=name),
    )
    # A transform's error is a share of its largest element, not of each.
    every = [replace(each, result=partial(lambda e: e.result() + 10**4, each)) for each in every]
    expected = peer_module("scipy.fft").fft2(host, workers=-1) + 10**4
    yield from race("2-D FFT, 4096 x 4096 complex64", expected, *every, rounds=3)
