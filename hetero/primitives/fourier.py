"""The passes of Stockham's fast Fourier transform, which needs no reordering at its end.

A pass splits each transform into `radix` shorter ones. A work-item takes that many elements, does a
small transform of them in registers, and turns the results by twiddle factors. In every pass,
neighbouring work-items store neighbouring elements.
"""

import cmath
import math
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

from hetero.backends.cores import usable_cores
from hetero.backends.interface import Shape
from hetero.language.ids import global_id
from hetero.primitives.recipes import Operand, Recipe, Routine
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.kernel import Kernel, kernel
from hetero.runtime.memory.storage import Form, dense_form

_FACTORS = (13, 11, 7, 5, 4, 3, 2)  # a length with any other needs Bluestein's method
_LARGEST_RADIX = 20  # a larger one saves passes, but takes far longer to compile
_BYTES_FOR_A_CORE, _MOST_BLOCKS, _NARROWEST_BLOCK = 2**21, 128, 64


@lru_cache(maxsize=256)
def passes_of(length: int) -> tuple[tuple[int, ...], ...] | None:
    """The passes for a length, each as the factors of its radix. None if it has a large prime."""
    passes: list[list[int]] = []
    for factor in _FACTORS:
        while length % factor == 0:
            roomy = [each for each in passes if math.prod(each) * factor <= _LARGEST_RADIX]
            if not roomy:
                passes.append([])
            (roomy[0] if roomy else passes[-1]).append(factor)
            length //= factor
    return tuple(map(tuple, passes)) if length == 1 else None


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
    odd: list[Any] = [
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
def _pass_for(factors: tuple[int, ...], place: int) -> Kernel:
    """The kernel takes views that have the radix first, and then the axes of the launch.

    Those are the batch before the axis, the transforms, their elements, and the batch after the
    axis. Those of length 1 are left out, and the elements are axis `place` of the launch.
    """
    radix = math.prod(factors)
    roots = tuple(cmath.exp(-2j * math.pi * k / radix) for k in range(radix))
    steps = tuple((each, math.prod(factors[:k])) for k, each in enumerate(factors))
    numbers = tuple(range(radix))

    @kernel(checked=False)
    def fourier_pass(out: Any, x: Any, twiddles: Any, sign: float, scale: float) -> None:
        ids, kind = (global_id(),) if x.ndim == 2 else global_id(), out.dtype.type
        values = [kind(complex(x[t, *ids].real, x[t, *ids].imag * sign)) for t in numbers]
        for factor, done in steps:
            values = _merged(values, roots, factor, done)
        if twiddles is not None:
            values = [values[t] * twiddles[t, ids[place]] if t else values[t] for t in numbers]
        for t in numbers:
            out[t, *ids] = complex(values[t].real * scale, values[t].imag * (sign * scale))

    return fourier_pass


class FourierPlan(NamedTuple):
    # It takes the result, the source, a sign that is -1 for the inverse, a scale, and the tables.
    run: Routine
    tables: list[tuple[int, int]]  # the shape of each; element `(t, k)` is the root of `t * k`
    works_in_place: bool  # the result may be the source itself


@lru_cache(maxsize=256)
def plan_for(form: Form, passes: tuple[tuple[int, ...], ...]) -> FourierPlan:
    """Plan the transform along the middle one of an array's three axes."""
    device, dtype, *_, shape = form
    assert device
    recipe, radices = Recipe(device), list(map(math.prod, passes))
    result, x = recipe.array(dense_form(device, shape, dtype)), recipe.array(form)
    sign, scale = recipe.number(), recipe.number()
    tables = [(radix, math.prod(radices[k + 1 :])) for k, radix in enumerate(radices)]
    twiddles = [recipe.array(dense_form(device, each, dtype)) for each in tables[:-1]]
    block = _block_of(shape, dtype.itemsize, device) if twiddles else shape
    spares = [recipe.allocate(block, dtype) for _ in twiddles[: 1 + (block != shape)]]
    spares.append(result)  # without blocks, the passes alternate between it and one spare
    for before, after in product(range(0, shape[0], block[0]), range(0, shape[2], block[2])):
        lengths = (min(block[0], shape[0] - before), shape[1], min(block[2], shape[2] - after))
        source, last = (
            each.like(
                dtype, lengths, each.strides, before * each.strides[0] + after * each.strides[2]
            )
            for each in (x, result)
        )
        for number, (factors, table) in enumerate(zip(passes, twiddles, strict=False)):
            spare = spares[(len(twiddles) - 1 - number) % 2]
            out = spare.like(dtype, lengths, spare.strides)
            _plan_pass(recipe, factors, out, source, table, sign, 1.0)
            source = out
        _plan_pass(recipe, passes[-1], last, source, None, sign, scale)
    return FourierPlan(recipe.finished(), tables[:-1], block != shape)


def _block_of(shape: Shape, itemsize: int, device: Device) -> Shape:
    """The transforms that go through all passes together. On a CPU they then stay in the cache."""
    if state_of(device).properties.is_gpu:
        return shape
    before, length, after = shape
    nbytes = max(_BYTES_FOR_A_CORE * usable_cores(), math.prod(shape) * itemsize // _MOST_BLOCKS)
    count = max(nbytes // (length * itemsize), 1)
    columns = min(after, max(count, _NARROWEST_BLOCK))
    return min(before, max(count // columns, 1)), length, columns


def _plan_pass(
    recipe: Recipe, factors: Shape, out: Operand, x: Operand, table: Operand | None, *numbers: Any
) -> None:
    radix, left = math.prod(factors), table.shape[1] if table else 1
    count = x.shape[1] // (radix * left)
    lengths = (radix, x.shape[0], count, left, x.shape[2])
    kept = [k for k, length in enumerate(lengths) if length > 1]
    kept += [2] * (len(kept) == 1)
    views = (
        _view(out, lengths, (count * left, left), kept),
        _view(x, lengths, (left, radix * left), kept),
    )
    launched = _pass_for(factors, len({1, 2} & {*kept}))
    recipe.launch(launched, views[0].shape[1:], *views, table, *numbers)


def _view(x: Operand, lengths: Shape, steps: tuple[int, int], kept: list[int]) -> Operand:
    """`steps` count the elements between a work-item's values, and between transforms."""
    before, unit, after = x.strides
    strides = (steps[0] * unit, before, steps[1] * unit, unit, after)
    return x.like(x.dtype, tuple(lengths[k] for k in kept), tuple(strides[k] for k in kept))
