"""Launches the programs of kernels.cu, by CuPy."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Contender, peer_module
from examples.material_points import WALL, Snow
from examples.path_tracer import MOST_BOUNCES, SCENE, Material

cupy = peer_module("cupy")

_SNOW, _GROUP = Snow(), 256
_FLOATS = {
    "SHEAR": _SNOW.shear, "LAME": _SNOW.lame, "HARDENING": _SNOW.hardening,
    "LEAST": _SNOW.least_stretch, "MOST": _SNOW.most_stretch, "FAR": 1e30,
}  # fmt: skip
_INTEGERS = {"WALL": WALL, "MOST_BOUNCES": MOST_BOUNCES, "SPHERES": len(SCENE)}
_INTEGERS |= {each.name: number for number, each in enumerate(Material)}
_SOURCE = "\n".join([
    *(f"#define {name} {value}f" for name, value in _FLOATS.items()),
    *(f"#define {name} {value}" for name, value in _INTEGERS.items()),
    Path(__file__).with_name("kernels.cu").read_text(),
])  # fmt: skip


def _launch(name: str, count: int, *arguments: object) -> Callable[[], None]:
    narrow = {int: np.int32, float: np.float32}
    given = tuple(narrow[type(each)](each) if type(each) in narrow else each for each in arguments)
    return partial(cupy.RawKernel(_SOURCE, name), (-(-count // _GROUP),), (_GROUP,), given)


def material_points(device: str, arrays: list[np.ndarray], cells: int, dt: float) -> Contender:
    state, count = list(map(cupy.asarray, arrays)), len(arrays[0])
    grid = cupy.zeros((cells**3, 4), np.float32)
    steps = (
        partial(grid.fill, 0),
        _launch("scatter", count, grid, *state, count, cells, dt),
        _launch("push", cells**3, grid, cells, dt),
        _launch("gather", count, grid, *state[:3], count, cells, dt),
    )
    wait = cupy.cuda.runtime.deviceSynchronize
    return Contender("CUDA C", lambda: [each() for each in steps], state[1].get, 1, wait)


def path_tracer(device: str, shape: tuple[int, int], samples: int) -> Contender:
    rows = [
        (*astuple(each.centre), *astuple(each.colour), each.radius, _INTEGERS[each.material.name])
        for each in SCENE
    ]
    image, spheres = cupy.zeros((*shape, 3), np.float32), cupy.asarray(np.float32(rows))
    run = _launch("trace", image.size // 3, image, spheres, *shape, samples)
    return Contender("CUDA C", run, image.get, 1, cupy.cuda.runtime.deviceSynchronize)
