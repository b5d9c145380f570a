"""Each of a GPU's loop schedules gives plain Python's results, for random kernels and sizes."""

import os

import pytest

from tests.compiler.grid import programs

# HYPOTHESIS_PROFILE=thorough makes ten times as many.
FACTOR = 10 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 1
COUNTS = {
    "long_loops": 40,
    "running_results": 10,
    "searches": 16,
    "nested_loops": 8,
    "tallies": 4,
    "uneven_loops": 20,
    "shared_loads": 24,
    "permuted_axes": 10,
}


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind, count in COUNTS.items() for seed in range(count * FACTOR)],
)
def test_random_kernels(kind, seed, grid_device, force):
    maker = programs.Maker(seed, grid_device.supports_float64)
    getattr(programs, kind)(maker).check(force)
