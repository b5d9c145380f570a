"""A case is a kernel with its arguments. It must give what the oracle gives, on every device."""

import copy
import itertools
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import state_of
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.submit import submit
from tests import group_oracle, oracle
from tests.helpers import has_subnormals, weakened

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float32, np.float64]
COMPLEXES = [np.complex64, np.complex128]
N = 75  # several SIMD vectors, and some left over

CASES = []


@dataclass
class Case:
    name: str
    function: object
    shape: tuple
    arguments: tuple
    ulps: float = 0  # 0: the very same bits, under precision="exact"
    floor: float = 0  # errors count relative to at least this
    group: tuple | None = None
    run: object = oracle.run

    @cached_property
    def kernel(self):
        precision = "standard" if self.ulps else "exact"
        return ht.kernel(precision=precision, group=self.group)(self.function)

    @cached_property
    def expected(self):
        arguments = copy.deepcopy(self.arguments)
        if self.group:
            group_oracle.run(self.function, self.shape, self.group, *arguments)
        else:
            self.run(self.function, self.shape, *arguments)
        return arguments

    def on(self, device):
        """The case as far as the device can run it, or None once it has rightly been refused."""
        if not self.ulps and not state_of(device).properties.supports_exact:
            pytest.skip("the device cannot round exactly")
        case = self if device.supports_float64 else self._in_single_precision()
        if (
            case
            and not state_of(device).properties.supports_64_bit_atomics
            and case._translated().wide_atomic
        ):
            with pytest.raises(ht.DeviceError, match="no 64-bit atomics"):
                case.check()
            return None
        return case

    def _in_single_precision(self):
        """The oracle computes Python's floats in float64, so the CPU stands in for it there."""
        case = replace(self, arguments=single(self.arguments))
        if case._translated().uses_float64:
            case.expected = copy.deepcopy(case.arguments)
            try:
                with weakened(ht.device("cpu"), supports_float64=False):
                    case.kernel[case.shape](*case.expected)
            except ht.DeviceError:  # the kernel names float64
                with pytest.raises(ht.DeviceError, match="no float64"):
                    case.check()
                return None
        return case

    def _translated(self):
        definition = self.kernel._definition
        flat = Arguments(list(definition.parameters.parameters), self.arguments)
        return Launch(definition, self.shape, flat).specialisation

    def check(self):
        arguments = copy.deepcopy(self.arguments)
        self.kernel[self.shape](*arguments)
        self._compare(arguments, self.expected)

    def check_in_boxes(self, device):
        arguments = copy.deepcopy(self.arguments)
        definition = self.kernel._definition
        flat = Arguments(list(definition.parameters.parameters), arguments)
        for box in uneven_boxes(self.shape, self.group):
            launch = Launch(definition, self.shape, flat, box, float64=device.supports_float64)
            submit(launch, device)
        self._compare(arguments, self.expected)

    def _compare(self, actual, expected):
        for got, wanted in zip(actual, expected, strict=True):
            if isinstance(wanted, tuple):
                self._compare(got, wanted)
            elif isinstance(wanted, np.ndarray):
                if wanted.dtype.char == "f" and not has_subnormals(ht.current_device()):
                    got, wanted = flushed(got), flushed(wanted)
                assert_same(got, wanted, self.ulps, self.floor)


def flushed(array):
    """With 0 in the place of subnormals, and of -0, which Mesa takes for the sum of -0 and 0."""
    return np.where(abs(array) < np.finfo(array.dtype).tiny, 0, array)


def single(value):
    """Arguments with float32 in the place of float64."""
    if isinstance(value, tuple):
        items = list(map(single, value))
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.char in "dD":
        with np.errstate(all="ignore"):
            return value.astype({"d": "f", "D": "F"}[value.dtype.char])
    return value


def case(shape, *arguments, ulps=0, floor=0, group=None, variant=None, run=oracle.run):
    def register(function):
        name = function.__name__ + (f"-{variant}" if variant else "")
        lengths, sides = ((each,) if isinstance(each, int) else each for each in (shape, group))
        CASES.append(Case(name, function, lengths, arguments, ulps, floor, sides, run))
        return function

    return register


plain_case = partial(case, run=oracle.run_unchanged)


def assert_like_python(function, shape, *arguments, **tolerances):
    """Launch a function, and compare its arrays with those that Python itself gives."""
    expected = [np.copy(each) if isinstance(each, np.ndarray) else each for each in arguments]
    oracle.run_unchanged(function, shape, *expected)
    ht.kernel(function)[shape](*arguments)
    for got, wanted in zip(arguments, expected):
        if isinstance(got, np.ndarray):
            np.testing.assert_allclose(got, wanted, **tolerances)


def uneven_boxes(shape, group=None):
    """Last first, so that nothing can rely on the order."""
    shape, cuts = shape or (1,), []
    for axis, (length, side) in enumerate(zip(shape, group or itertools.repeat(1))):
        inner = {length // 7, length * 2 // 3} if axis >= len(shape) - 3 else set()
        cuts.append(sorted({0, length} | {each // side * side for each in inner}))
    for ranges in reversed(list(itertools.product(*map(itertools.pairwise, cuts)))):
        yield Box(
            tuple(start for start, _ in ranges), tuple(stop - start for start, stop in ranges)
        )


def assert_same(actual, expected, ulps=0, floor=0):
    with np.errstate(all="ignore"):
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        if expected.dtype.kind in "fc" and ulps:
            unit = np.spacing(np.maximum(abs(expected), floor).astype(expected.real.dtype))
            same |= abs(actual - expected) <= ulps * unit
        if expected.dtype.kind == "f" and not floor:
            same &= (expected != 0) | (actual != 0) | (np.signbit(actual) == np.signbit(expected))
    wrong = [tuple(map(int, place)) for place in np.argwhere(~same)]
    shown = [f"at {place}: {actual[place]!r}, not {expected[place]!r}" for place in wrong[:8]]
    assert not wrong, f"{len(wrong)} wrong:\n" + "\n".join(shown)


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        form = np.finfo(dtype)
        sizes = [
            0,
            form.smallest_subnormal,
            form.tiny,
            0.1,
            0.5,
            1,
            1.5,
            2.5,
            3,
            300.7,
            2**24,
            2**31,
            2**63,
            2**64,
            form.max,
            np.inf,
        ]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 9, limits.bits - 1, limits.bits, 100, -1, -2, -4, -9]
    values += [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1]
    return np.array(sorted({value for value in values if limits.min <= value <= limits.max}), dtype)


def pairs(first, second=None):
    """Every edge value of one type with every one of the other."""
    return [each.ravel() for each in np.meshgrid(edges(first), edges(second or first))]


def values(dtype, shape=N, low=-50, high=50, seed=0):
    """Ordinary values, the same each time."""
    generator, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "c":
        return (
            generator.uniform(low, high, shape) + 1j * generator.uniform(low, high, shape)
        ).astype(dtype)
    if kind == "f":
        return generator.uniform(low, high, shape).astype(dtype)
    return generator.integers(0 if kind in "ub" else low, 2 if kind == "b" else high, shape).astype(
        dtype
    )


def blank(dtype, *shape):
    """Not zeros, which would hide a missing store."""
    return np.full(shape or N, 77).astype(dtype)
