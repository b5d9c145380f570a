"""What each program is given, at which sizes, and how its result is judged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from benchmarks.programs import references
from benchmarks.timing import uniform

PARTIAL_SUMS = 1024  # room for a dot product that is left as one sum for each group
_SCALAR = np.float32(0.4)
_SAMPLES = 2**14


class Data(NamedTuple):
    """A kernel takes the outputs and then the inputs. It gets its own copy of each array."""

    shape: tuple[int, ...]  # of the launch
    outputs: tuple[np.ndarray, ...]
    inputs: tuple[np.ndarray | np.generic, ...]


def _zeros(*shape: int, dtype: type = np.float32) -> tuple[np.ndarray]:
    return (np.zeros(shape, dtype),)


def _integers(low: int, high: int, shape, dtype: type, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(low, high, shape, dtype)


def _stream(arrays: int, *scalars: np.float32) -> Callable[[int], Data]:
    def make(count: int) -> Data:
        inputs = (uniform(count, seed=seed) for seed in range(arrays))
        return Data((count,), _zeros(count), (*inputs, *scalars))

    return make


def _dot(count: int) -> Data:
    """Small whole numbers of both signs, whose float32 sum is exact in any order."""
    inputs = (_integers(-2, 3, count, np.int8, seed).astype(np.float32) for seed in range(2))
    return Data((count,), _zeros(PARTIAL_SUMS), tuple(inputs))


def _grid(*interior: int) -> Data:
    shape = tuple(side + 2 for side in interior)
    return Data(interior, _zeros(*shape), (uniform(shape),))


def _options(count: int) -> Data:
    spot, strike, years = (
        low + span * uniform(count, seed=seed)
        for seed, (low, span) in enumerate(((5, 25), (1, 99), (0.25, 9.75)))
    )
    rate, volatility = np.float32(0.02), np.float32(0.3)
    return Data((count,), _zeros(count) + _zeros(count), (spot, strike, years, rate, volatility))


def _plane(height: int, width: int) -> Data:
    left, top, step, limit = np.float32(-2), np.float32(-1.25), np.float32(2.5 / width), 256
    counts = _zeros(height, width, dtype=np.int32)
    return Data((height, width), counts, (left, top, step, np.int32(limit)))


def _bodies(count: int) -> Data:
    inputs = uniform((count, 3)), uniform(count, seed=1) / count, np.float32(0.01)
    return Data((count,), _zeros(count, 3), inputs)


def _sparse_matrix(rows: int) -> Data:
    """Rows of 0 to 40 entries, scattered in a band round the diagonal, as a mesh gives."""
    lengths = _integers(0, 41, rows, np.int32)
    starts = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
    columns = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    columns += _integers(-2048, 2048, len(columns), np.int16, seed=1)
    columns %= rows
    inputs = starts, columns, uniform(len(columns)), uniform(rows, seed=1)
    return Data((rows,), _zeros(rows), inputs)


def _points(count: int, centres: int, dimensions: int) -> Data:
    inputs = uniform((count, dimensions)), uniform((centres, dimensions), seed=1)
    return Data((count,), _zeros(count, dtype=np.int32), inputs)


def _scores(rows: int, columns: int) -> Data:
    return Data((rows,), _zeros(rows, columns), (8 * uniform((rows, columns)),))


def _image(height: int, width: int) -> Data:
    """Dark enough that only a few edges saturate."""
    shape = height + 2, width + 2
    image = _integers(0, 100, shape, np.uint8)
    return Data((height, width), _zeros(*shape, dtype=np.uint8), (image,))


def _lattice(height: int, width: int) -> Data:
    populations = uniform((9, height, width))
    populations += 4.5
    populations *= np.array(references.WEIGHTS, np.float32)[:, None, None] / 5
    return Data((height, width), _zeros(9, height, width), (populations, np.float32(1.2)))


def _own(output: np.ndarray, at: tuple) -> np.ndarray:
    return output[at]


def _interior(output: np.ndarray, at: tuple) -> np.ndarray:
    return output[tuple(index + 1 for index in at)]


@dataclass(frozen=True)
class Program:
    make: Callable[..., Data]
    sizes: dict[str, tuple[int, ...]]
    written: Callable[[np.ndarray, tuple], np.ndarray] = _own  # by the work-items `at`
    error: float = 1e-6  # absolute, on top of a relative 1e-4
    mismatches: float = 0  # the share of results that may be further off
    samples: int = _SAMPLES


def _sizes(tiny: tuple, cpu: tuple, gpu: tuple) -> dict[str, tuple[int, ...]]:
    return {"tiny": tiny, "cpu": cpu, "gpu": gpu}


_STREAM = _sizes((1000,), (2**24,), (2**26,))
PROGRAMS = {
    "copy": Program(_stream(1), _STREAM),
    "mul": Program(_stream(1, _SCALAR), _STREAM),
    "add": Program(_stream(2), _STREAM),
    "triad": Program(_stream(2, _SCALAR), _STREAM),
    "dot": Program(_dot, _STREAM, lambda output, at: output.sum()),
    "jacobi": Program(_grid, _sizes((21, 37), (4096, 4096), (8192, 8192)), _interior),
    "heat": Program(_grid, _sizes((5, 9, 19), (256, 256, 256), (256, 512, 512)), _interior),
    "black_scholes": Program(_options, _sizes((1000,), (2**21,), (2**25,)), error=1e-4),
    # Near the set's edge, one fused rounding changes the count.
    "mandelbrot": Program(_plane, _sizes((37, 41), (768, 768), (4096, 4096)), mismatches=0.01),
    "nbody": Program(_bodies, _sizes((100,), (4096,), (49152,)), error=1e-4, samples=128),
    "spmv": Program(_sparse_matrix, _sizes((300,), (2**19,), (2**21,)), samples=2048),
    # Two centres may be equally near, to rounding.
    "kmeans": Program(
        _points,
        _sizes((300, 32, 16), (2**18, 32, 16), (2**22, 32, 16)),
        mismatches=0.001,
        samples=4096,
    ),
    "softmax": Program(
        _scores, _sizes((37, 300), (2**14, 300), (2**17, 300)), error=0, samples=1024
    ),
    # A square root that is one bit short of a whole number truncates to the one below.
    "sobel": Program(_image, _sizes((21, 37), (4096, 4096), (8192, 8192)), _interior, error=1),
    "lattice_boltzmann": Program(
        _lattice, _sizes((21, 37), (1024, 1024), (2048, 4096)), lambda output, at: output[:, *at]
    ),
}


class Problem:
    """A program at one size: "tiny", "cpu" or "gpu"."""

    def __init__(self, name: str, size: str) -> None:
        self.name, self.program = name, PROGRAMS[name]
        self.sizes = self.program.sizes[size]
        self.shape, self.outputs, self.inputs = self.program.make(*self.sizes)

    def __str__(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.sizes))}"

    def arguments(self, upload: Callable, scalar: Callable = lambda value: value) -> list:
        return [
            upload(each) if isinstance(each, np.ndarray) else scalar(each)
            for each in self.outputs + self.inputs
        ]

    @cached_property
    def _sample(self) -> tuple[np.ndarray, ...]:
        """All work-items of a small launch, or else the first, the last and some at random."""
        count = math.prod(self.shape)
        chosen = np.random.default_rng(0).choice(count, min(count, self.program.samples), False)
        return np.unravel_index(np.union1d(chosen, (0, count - 1)), self.shape)

    @cached_property
    def _expected(self) -> np.ndarray:
        return np.asarray(getattr(references, self.name)(self._sample, *self.inputs))

    def is_solved_by(self, outputs: list[np.ndarray]) -> bool:
        """For the outputs of one launch: a second would add to the dot product."""
        program = self.program
        actual = np.array([program.written(each, self._sample) for each in outputs])
        are_close = np.isclose(actual, self._expected, rtol=1e-4, atol=program.error)
        return bool(np.mean(~are_close) <= program.mismatches)
