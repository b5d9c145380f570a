"""The passes of Stockham's fast Fourier transform, which needs no reordering at its end.

After some passes, an axis holds many interleaved transforms of a short length. A pass merges
`radix` of them into one. Each work-item takes one element of each, turns it by a twiddle factor,
and does a small transform in registers.
"""

import cmath
import math
from functools import cache
from typing import Any

from hetero.language.ids import global_id
from hetero.runtime.kernel import Kernel, kernel

PRIMES = (2, 3, 5, 7, 11, 13)  # a length with any other factor needs Bluestein's method
_SMALL = (4, *PRIMES)


def radices_of(length: int, largest: int) -> list[tuple[int, ...]] | None:
    """The passes for a length, each as the factors of its radix. None if it has a large prime."""
    factors = []
    for factor in _SMALL:
        while length % factor == 0:
            factors.append(factor)
            length //= factor
    passes: list[tuple[int, ...]] = []
    for factor in sorted(factors, reverse=True):
        place = next(
            (k for k, e in enumerate(passes) if math.prod(e) * factor <= largest), len(passes)
        )
        passes[place : place + 1] = [(*(passes[place:] or [()])[0], factor)]
    return passes if length == 1 else None


def _turned(value: Any, roots: Any, step: int) -> Any:
    """Multiply by `roots[step]`, which takes no arithmetic for a quarter of a turn."""
    step %= len(roots)
    if 4 * step % len(roots):
        return value * roots[step]
    quarter = value.dtype.type(complex(value.imag, -value.real))
    return (value, quarter, -value, -quarter)[4 * step // len(roots)]


def _small(values: Any, roots: Any) -> Any:
    """The transform of a few values. `roots` are those of a multiple of their number."""
    count = len(values)
    if count == 2:
        return [values[0] + values[1], values[0] - values[1]]
    if count == 4:
        evens, odds = values[0] + values[2], values[1] + values[3]
        first, second = (
            values[0] - values[2],
            _turned(values[1] - values[3], roots, len(roots) // 4),
        )
        return [evens + odds, first + second, evens - odds, first - second]
    # For an odd number, opposite elements share their cosines and their sines.
    half, step = range(1, count // 2 + 1), len(roots) // count
    sums = [values[k] + values[count - k] for k in half]
    gaps = [values[k] - values[count - k] for k in half]
    even = [
        sum([_scaled(sums[k - 1], roots[j * k % count * step].real) for k in half], values[0])
        for j in half
    ]
    odd = [
        sum([_scaled(gaps[k - 1], roots[j * k % count * step].imag) for k in half]) for j in half
    ]
    turned = [each.dtype.type(complex(-each.imag, each.real)) for each in odd]
    upper = [even[-j] - turned[-j] for j in half]
    return [sum(sums, values[0]), *[even[j - 1] + turned[j - 1] for j in half], *upper]


def _scaled(value: Any, factor: Any) -> Any:
    return value.dtype.type(complex(value.real * factor, value.imag * factor))


def _merged(values: Any, roots: Any, factor: int, done: int) -> Any:
    """One pass within the registers. `done` is the length of the transforms so far."""
    share, step = len(values) // factor, len(roots) // (done * factor)
    results = [
        _small(
            [_turned(values[j + t * share], roots, j % done * t * step) for t in range(factor)],
            roots,
        )
        for j in range(share)
    ]
    return [
        results[k // (done * factor) * done + k % done][k // done % factor]
        for k in range(len(values))
    ]


@cache
def pass_for(factors: tuple[int, ...], place: int) -> Kernel:
    """The kernel takes views that have the radix first, and then the axes of the launch.

    Those are the batch before the axis, the transforms, their elements, and the batch after the
    axis. Those of length 1 are left out, and the elements are axis `place` of the launch. A `sign`
    of -1 gives the inverse transform.
    """
    radix = math.prod(factors)
    roots = tuple(cmath.exp(-2j * math.pi * k / radix) for k in range(radix))
    steps = tuple((each, math.prod(factors[:k])) for k, each in enumerate(factors))
    numbers = tuple(range(radix))

    @kernel(checked=False)
    def fourier_pass(out: Any, x: Any, twiddles: Any, sign: float, scale: float) -> None:
        ids, kind = (global_id(),) if x.ndim == 2 else global_id(), out.dtype.type
        values = [kind(complex(x[t, *ids].real, x[t, *ids].imag * sign)) for t in numbers]
        if twiddles is not None:
            values = [values[t] * twiddles[t, ids[place]] if t else values[t] for t in numbers]
        for factor, done in steps:
            values = _merged(values, roots, factor, done)
        for t in numbers:
            out[t, *ids] = complex(values[t].real * scale, values[t].imag * (sign * scale))

    return fourier_pass
