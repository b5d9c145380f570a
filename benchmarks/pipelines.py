"""A pipeline from one compressed Zarr image to another, and Python's cost for a tile."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError, Contender, Row, check, peer_module, race
from hetero.backends.cores import usable_cores

_SHAPE, _CHUNKS, _MEMORY = (8192, 8192), (1024, 1024), 2**28
_SIGMA, _RADIUS, _THRESHOLD = 2.0, 8, 150.0
_BELL = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA) ** 2)
_WEIGHTS = tuple((_BELL / _BELL.sum()).astype(np.float32))


def _near(a, i, j):
    return np.float32(a[min(max(i, 0), a.shape[0] - 1), min(max(j, 0), a.shape[1] - 1)])


@ht.kernel
def blur_down(out, a):
    i, j = ht.global_id()
    out[i, j] = sum(weight * _near(a, i + k - _RADIUS, j) for k, weight in enumerate(_WEIGHTS))


@ht.kernel
def blur_across(out, a):
    i, j = ht.global_id()
    out[i, j] = sum(weight * _near(a, i, j + k - _RADIUS) for k, weight in enumerate(_WEIGHTS))


@ht.kernel
def strong_edges(out, a):
    i, j = ht.global_id()
    down = across = np.float32(0)
    for k, weight in ((-1, 1), (0, 2), (1, 1)):
        down += weight * (_near(a, i + 1, j + k) - _near(a, i - 1, j + k))
        across += weight * (_near(a, i + k, j + 1) - _near(a, i + k, j - 1))
    slope = np.sqrt(down * down + across * across)
    out[i, j] = slope if slope > _THRESHOLD else 0


def with_hetero(out, image, device, memory=None) -> None:
    with ht.spread([device], memory=memory, progress=False) as run:
        half, smooth = (run.temporary(image.shape, np.float32) for _ in range(2))
        blur_down[image.shape](half, image)
        blur_across[image.shape](smooth, half)
        strong_edges[image.shape](out, smooth)


def _edges(filters, xp, image):
    smooth = filters.gaussian_filter(image.astype(np.float32), _SIGMA, mode="nearest")
    down, across = (filters.sobel(smooth, axis, mode="nearest") for axis in (0, 1))
    return xp.sqrt(down * down + across * across)


def with_dask_image(out, image) -> None:
    dask, filters = peer_module("dask.array"), peer_module("dask_image.ndfilters")
    slope = _edges(filters, dask, dask.from_zarr(image))
    dask.where(slope > _THRESHOLD, slope, 0).astype(np.uint16).store(out, lock=False)


def copied(out, image) -> None:
    """A row of chunks in each call, from a few threads, is the fastest plain copy that we found."""

    def copy(top: int) -> None:
        out[top : top + _CHUNKS[0]] = image[top : top + _CHUNKS[0]]

    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(copy, range(0, image.shape[0], _CHUNKS[0])))


def _cells() -> np.ndarray:
    """Bright blobs on a noisy ground, which compress like a microscope's image."""
    random, (y, x) = np.random.default_rng(0), np.ogrid[: _CHUNKS[0], : _SHAPE[1]]
    blobs = np.sin(y / 23 + np.sin(x / 57)) * np.sin(x / 31 + np.sin(y / 41)) > 0.3
    return (random.poisson(200, blobs.shape) + 900 * blobs).astype(np.uint16)


def _new_store(folder: str, name: str, rows: int = _SHAPE[0]):
    create = peer_module("zarr").create_array
    return create(Path(folder, name), shape=(rows, _SHAPE[1]), chunks=_CHUNKS, dtype=np.uint16)


def _image_in(folder: str, rows: int = _SHAPE[0]):
    image, cells = _new_store(folder, f"image {rows}", rows), _cells()
    for top in range(0, rows, len(cells)):
        image[top : top + len(cells)] = cells
    return image


def _race(device: str, peer: str, function, target: float) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        image, ours, theirs = _image_in(folder), _new_store(folder, "a"), _new_store(folder, "b")
        slope = _edges(peer_module("scipy.ndimage"), np, image[:])
        expected = np.where(slope > _THRESHOLD, slope, 0).astype(np.uint16)

        def result(out) -> np.ndarray:
            """Rounding may change a pixel by 1, or take it across the threshold."""
            if function is copied and out is theirs:
                check(out[:], image[:], "the copy")
                return expected
            values = out[:]
            is_near = (abs(values - expected.astype("i4")) <= 1) | (abs(slope - _THRESHOLD) < 0.01)
            return np.where(is_near, expected, values)

        yield from race(
            f"blur, gradient, threshold, Zarr, {device}",
            expected,
            Contender("hetero", partial(with_hetero, ours, image, device), partial(result, ours)),
            Contender(peer, partial(function, theirs, image), partial(result, theirs), target),
            rounds=3,
        )


def _peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _growth(device: str) -> Iterator[str]:
    """Each size has a new process, which first compiles the kernels on a small image."""
    with tempfile.TemporaryDirectory() as folder:
        for rows in (_SHAPE[0], 10 * _SHAPE[0]):
            _image_in(folder, rows)
            command = [sys.executable, "-m", __name__, folder, str(rows), device]
            yield subprocess.run(
                command, stdout=subprocess.PIPE, text=True, check=True
            ).stdout.rstrip()


def _measure_growth(folder: str, rows: int, device: str) -> None:
    image = peer_module("zarr").open(Path(folder, f"image {rows}"), mode="r")
    for _ in range(2):
        with_hetero(np.zeros(_CHUNKS, np.uint16), image[: _CHUNKS[0], : _CHUNKS[1]], device)
    out, before, start = _new_store(folder, f"out {rows}", rows), _peak(), time.perf_counter()
    with_hetero(out, image, device, _MEMORY)
    seconds, grown = time.perf_counter() - start, _peak() - before
    print(
        f"  {image.nbytes >> 20} MiB with memory={_MEMORY >> 20} MiB: {seconds:.2f} s, and the "
        f"process grew by {grown >> 20} MiB, from {before >> 20}"
    )


@ht.kernel
def _smoothed(out, a):
    i, j = ht.global_id()
    out[i, j] = (_near(a, i - 1, j) + _near(a, i + 1, j) + _near(a, i, j - 1) + a[i, j]) / 4


def _tile_cost(device: str) -> Row:
    """The tiles are so small that all the time is Python's and the driver's."""
    a, out, count = np.ones((512, 512), np.float32), np.zeros((512, 512), np.float32), 32 * 32
    times = []
    for _ in range(5):
        start = time.perf_counter()
        with ht.spread([device], tile=(16, 16), progress=False):
            _smoothed[a.shape](out, a)
        times.append((time.perf_counter() - start) / count)
    check(out, a, "tiny tiles")
    return Row(f"a tiny tile on {device}", float(np.median(times)), "the target", 2e-4, 1)


def on_cpu() -> Iterator[Row | str]:
    yield from map(_tile_cost, (each.name for each in ht.devices()))
    yield from _race("cpu", "a copy of the store", copied, None)
    yield from _growth("cpu")
    yield from _race("cpu", "dask-image", with_dask_image, 3)


def on_gpu() -> Iterator[Row | str]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    yield from _race("cuda", "a copy of the store", copied, 0.8)
    yield from _growth("cuda")


if __name__ == "__main__":
    _measure_growth(sys.argv[1], int(sys.argv[2]), sys.argv[3])
