"""The examples beside Warp, Taichi, CUDA C, numba, SciPy and CuPy; spellings beside scalars."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import hetero as ht
from benchmarks.everyday import scalars
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race, uniform
from examples import material_points, median_filter, path_tracer
from hetero.runtime.device.devices import state_of

_DT, _CHECKED_STEPS, _BLOCK = 1e-4, 30, 16
_COMPILE = """
import time
start = time.perf_counter()
from {module} import render
from benchmarks.everyday.first_kernels import {first}
{first}()
ready = time.perf_counter()
image = render((32, 64), 1)
print(time.perf_counter() - ready, time.perf_counter() - start, image.mean())
"""


def on_cpu() -> Iterator[Row]:
    with ht.device("cpu"):
        yield from _material_points("cpu", 100_000, 64)
        yield from _path_tracer("cpu", (240, 400), 8)
        yield from in_scalars(1024)
        yield from _launches()
    yield from _median_on_cpu()
    yield from _compiling()


def on_cuda() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    with ht.device("cuda"):
        yield from _material_points("cuda", 2_000_000, 128)
        yield from _path_tracer("cuda", (1088, 1920), 32)
        yield from in_scalars(4096)
        cupy, stack = peer_module("cupy"), uniform((256, 512, 512))
        run = partial(peer_module("cupyx.scipy.ndimage").median_filter, cupy.asarray(stack), 3)
        peer = keeping("CuPy", run, lambda a: _inner(a.get()), 1, cupy.cuda.Device().synchronize)
        peer.run()
        yield from race("3 x 3 x 3 median", peer.result(), _median(stack, "cuda"), peer)


def _peers(program: str, device: str, *arguments: object) -> list[Contender]:
    found = []
    for name in ("with_warp", "with_taichi", *["with_cuda_c"] * (device == "cuda")):
        try:
            module = importlib.import_module(f"{__package__}.{name}")
            found.append(getattr(module, program)(device, *arguments))
        except (AbsentError, RuntimeError) as absent:
            print(f"{program}: not measured {name.replace('_', ' ')}, because {absent}")
    return found


def _material_points(device: str, count: int, cells: int) -> Iterator[Row]:
    """The results are compared after equal numbers of steps, before the timing takes more."""
    arrays, snow = material_points.snowball(count), material_points.Snow()
    arrays[0][:, 1] -= 0.1 - 3.5 / cells  # so that it meets the floor at once
    particles = material_points.Particles(*map(ht.array, arrays))
    run = partial(
        material_points.step, particles, ht.zeros((cells,) * 3 + (4,), "f4"), snow, _DT / 4
    )
    contenders = [Contender("hetero", run, particles.velocity.numpy, wait=ht.synchronize)]
    contenders += _peers("material_points", device, arrays, cells, _DT / 4)
    for each in contenders:
        each.batch(_CHECKED_STEPS)
    contenders = [replace(each, result=(each.result() + 20).copy) for each in contenders]
    yield from race("material point step", contenders[0].result(), *contenders, tolerance=2e-3)


def _path_tracer(device: str, shape: tuple[int, int], samples: int) -> Iterator[Row]:
    """A few paths go other ways in each program, so blocks of pixels are compared."""

    def blocks(contender: Contender) -> np.ndarray:
        return contender.result().reshape(shape[0] // _BLOCK, _BLOCK, -1, _BLOCK, 3).mean((1, 3))

    image = ht.zeros((*shape, 3), np.float32)
    run = partial(path_tracer.trace[shape], image, path_tracer.SCENE, samples)
    ours = Contender("hetero", run, image.numpy, wait=ht.synchronize)
    run()
    every = [ours, *_peers("path_tracer", device, shape, samples)]
    contenders = [replace(each, result=partial(blocks, each)) for each in every]
    yield from race("path tracer", blocks(ours), *contenders, tolerance=0.03, rounds=5)


def _inner(stack: np.ndarray) -> np.ndarray:
    """The peers mirror the stack at its edges, where our window is smaller."""
    return stack[1:-1, 1:-1, 1:-1]


def _median(stack: np.ndarray, device: ht.Device | str) -> Contender:
    out = ht.empty(stack.shape, stack.dtype, device)
    run = partial(median_filter.median[stack.shape], out, ht.array(stack, device=device))
    return Contender("hetero", run, lambda: _inner(out.numpy()), wait=out.device.synchronize)


def _median_on_cpu() -> Iterator[Row]:
    stack = uniform((32, 256, 256))
    peer = keeping(
        "SciPy", partial(peer_module("scipy.ndimage").median_filter, stack, 3), _inner, 5
    )
    peer.run()
    yield from race(
        "3 x 3 x 3 median", peer.result(), ours := _median(stack, "cpu"), peer, rounds=3
    )
    for device in ht.devices("opencl"):
        if state_of(device).properties.is_gpu:
            continue
        there = _median(stack, device)
        own = replace(ours, name="hetero on the CPU", target=0.5)
        yield from race(f"3 x 3 x 3 median on {device}", peer.result(), there, own)


def in_scalars(side: int, **options) -> Iterator[Row]:
    for name, spelt, plain, rank, (shape, *others) in scalars.pairs(side):
        given = [ht.array(uniform(each, seed=seed)) for seed, each in enumerate(others)]
        contenders = []
        for function in (spelt, plain):
            out = ht.zeros(shape, np.float32)
            run = partial(ht.kernel(function)[shape[:rank]], out, *given)
            result = partial(lambda out: out.numpy() + 10, out)
            contenders.append(Contender("in scalars", run, result, 1 / 1.1, ht.synchronize))
        contenders[1].run()
        yield from race(name, contenders[1].result(), *contenders, tolerance=1e-3, **options)


@dataclass
class _Line:
    slope: float
    start: float


@ht.kernel
def _of_object(out, x, line):
    out[ht.global_id()] = line.slope * x[ht.global_id()] + line.start


@ht.kernel
def _of_numbers(out, x, slope, start):
    out[ht.global_id()] = slope * x[ht.global_id()] + start


def _launches() -> Iterator[Row]:
    x, first, second, line = *map(ht.array, np.ones((3, 16))), _Line(2.0, 1.0)
    ours = Contender("hetero", lambda: _of_object[16](first, x, line), first.numpy)
    plain = Contender(
        "with numbers", lambda: _of_numbers[16](second, x, 2.0, 1.0), second.numpy, 0.5
    )
    yield from race("a launch with a dataclass", np.full(16, 3.0), ours, plain)


def _compiling() -> Iterator[Row]:
    """Each runs in a new process with an empty cache, after one tiny kernel has set things up."""

    def once(module: str, first: str) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"HETERO_CACHE_DIR": folder, "HETERO_DEVICE": "cpu"}
            command = [sys.executable, "-c", _COMPILE.format(module=module, first=first)]
            return list(map(float, subprocess.check_output(command, env=environment).split()))

    programs = ("examples.path_tracer", "in_hetero"), (f"{__package__}.with_numba", "in_numba")
    ours, theirs = np.median([[once(*each) for each in programs] for _ in range(3)], axis=0)
    np.testing.assert_allclose(ours[2], theirs[2], rtol=0.01)
    yield Row("compiling the path tracer", ours[0], "numba", theirs[0], 1)
    yield Row("the same, with imports and set-up", ours[1], "numba", theirs[1])
