"""Tiles on several devices: a streamed matrix, a huge image, and whether rates add up."""

import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race
from hetero.linalg import matvec
from hetero.runtime.device.devices import state_of

_BLOCK = 1024


def tiled(block: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Random numbers by the gibibyte would take longer than the benchmark."""
    out.reshape(-1, *block.shape)[...] = block
    return out


def matrix_of(side: int, make=np.empty) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With a vector, and their product."""
    random = np.random.default_rng(0)
    block, vector = random.random((_BLOCK, side), np.float32), random.random(side, np.float32)
    matrix = tiled(block, make((side, side), np.float32))
    return matrix, vector, np.tile(block.astype(float) @ vector, side // _BLOCK)


def streamed(name: str, matrix, vector, devices, target=None) -> Contender:
    return keeping(name, partial(matvec, matrix, vector, devices=devices), target=target)


def on_cpu() -> Iterator[Row]:
    side = 2**15 if ht.device("cpu").memory > 2**34 else 2**14
    matrix, vector, product = matrix_of(side)
    numpy = keeping("NumPy", lambda: matrix @ vector, target=0.9)
    work = f"CPU matvec, {matrix.nbytes >> 30} GiB"
    yield from race(
        work,
        product,
        streamed("hetero", matrix, vector, "cpu"),
        numpy,
        tolerance=1e-4,
        rounds=5,
        rest_seconds=0.2,
    )


def matrices_on_gpu(cupy) -> Iterator[Row]:
    compare = partial(race, tolerance=1e-4, rounds=5)
    matrix, vector, product = matrix_of(2**15)
    alone = streamed("hetero", matrix, vector, "cuda")
    theirs, x = cupy.empty(matrix.shape, matrix.dtype), cupy.asarray(vector)

    def multiply() -> np.ndarray:
        return cupy.asnumpy(theirs @ x)

    def upload_and_multiply() -> np.ndarray:
        theirs.set(matrix)
        return multiply()

    peer = keeping("CuPy", upload_and_multiply, target=3)
    yield from compare("CUDA matvec, 4 GiB pageable", product, alone, peer, rounds=3)
    singles = (streamed(f"{name} alone", matrix, vector, name, 0.95) for name in ("cpu", "cuda"))
    everywhere = streamed("hetero", matrix, vector, None)
    yield from compare("matvec on all devices, 4 GiB", product, everywhere, *singles)

    ours, numbers, wait = (
        ht.array(matrix, device="cuda"),
        ht.array(vector, device="cuda"),
        cupy.cuda.runtime.deviceSynchronize,
    )
    yield from compare(
        "CUDA matvec, 4 GiB on the device",
        product,
        keeping("hetero", partial(matvec, ours, numbers), wait=wait),
        keeping("cuBLAS", lambda: theirs @ x, cupy.asnumpy, 0.95, wait),
    )
    pinned, *_ = matrix_of(2**15, partial(ht.pinned, device="cuda"))
    link = Contender("one plain upload", partial(theirs.set, pinned), multiply, 0.9, wait)
    yield from compare(
        "CUDA matvec, 4 GiB pinned",
        product,
        streamed("hetero", pinned, vector, "cuda"),
        link,
        rounds=3,
    )


@ht.kernel
def blur(out, image):
    i, j = ht.global_id()
    height, width = image.shape
    total = 0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            total += int(image[min(max(i + di, 0), height - 1), min(max(j + dj, 0), width - 1)])
    out[i, j] = total // 9


_BLUR = """
extern "C" __global__ void blur(unsigned char *out, const unsigned char *image, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    int sum = 0;
    for (int di = -1; di < 2; di++)
        for (int dj = -1; dj < 2; dj++)
            sum += image[min(max(i + di, 0), n - 1) * n + min(max(j + dj, 0), n - 1)];
    out[i * n + j] = sum / 9;
}
"""


def image_on_gpu(cupy) -> Iterator[Row | str]:
    """The peer's filter is CUDA C, which is faster than cupyx.scipy.ndimage's."""
    side, runs, kernel = 2**15, [], cupy.RawKernel(_BLUR, "blur")
    block = np.random.default_rng(0).integers(0, 256, (_BLOCK, side), np.uint8)
    image = tiled(block, np.empty((side, side), np.uint8))
    expected, ours, theirs = np.zeros((3, side, side), np.uint8)
    with ht.device("cpu"):
        blur[image.shape](expected, image)
    source, result = cupy.empty((2, side, side), np.uint8)

    def in_tiles() -> None:
        with ht.spread(["cuda"], memory=2**28) as run:
            blur[image.shape](ours, image)
        runs.append(run)

    def whole() -> None:
        source.set(image)
        kernel((side // 64, side // 4), (64, 4), (result, source, np.int32(side)))
        result.get(out=theirs)

    contenders = (
        Contender("hetero", in_tiles, lambda: ours),
        Contender("CuPy", whole, lambda: theirs, 2.5),
    )
    yield from race("CUDA blur, 32768^2 uint8 in 256 MiB", expected, *contenders, rounds=5)
    spans = runs[-1].timeline
    copies, computes = (
        [each for each in spans if (each.phase == "compute") == kind] for kind in (False, True)
    )
    covered = sum(
        any(copy.start < each.end and each.start < copy.end for copy in copies) for each in computes
    )
    yield f"  {covered} of its {len(computes)} tiles were computed during a copy"


def on_gpu() -> Iterator[Row | str]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    cupy = peer_module("cupy")
    yield from image_on_gpu(cupy)
    yield from matrices_on_gpu(cupy)


# --- whether rates add up


@ht.kernel
def collatz(out, first):
    i = ht.global_id()
    n, steps = first + i, 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    out[i] = steps


def adding_up(work: str, together, *apart, copies: int = 1) -> Row:
    """`together` holds that many `copies` of each of `apart`."""
    count = 2**23
    expected = np.zeros(count, np.int32)
    with ht.device("cpu"):
        collatz[count](expected, 10**9)

    def seconds_on(devices) -> float:
        out, start = np.zeros_like(expected), time.perf_counter()
        with ht.spread(devices, progress=False):
            collatz[count](out, 10**9)
        seconds = time.perf_counter() - start
        if not np.array_equal(out, expected):
            raise AssertionError(f"wrong result: {work}")
        return seconds

    turns = [list(map(seconds_on, (together, *apart))) for _ in range(4)][1:]
    both, *each = map(statistics.median, zip(*turns, strict=True))
    ideal = 1 / math.fsum(copies / one for one in each)
    return Row(work, both, "the sum of their rates", ideal, 0.85)


def with_one_core_each() -> Iterator[Row]:
    if pocl := [
        each for each in ht.devices("opencl") if state_of(each).properties.identity == "cpu"
    ]:
        yield adding_up("Collatz on the CPU and PoCL", ["cpu", pocl[0]], "cpu", pocl[0])
    distributed = peer_module("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.Client(n_workers=2, set_as_default=False, **options) as two,
        distributed.Client(n_workers=1, set_as_default=False, **options) as one,
    ):
        yield adding_up("Collatz on two Dask workers", two, one, copies=2)


def sharing() -> Iterator[str]:
    """In a new process, since drivers read their number of threads once."""
    limits = {
        "HETERO_NUM_THREADS": "1",
        "POCL_MAX_PTHREAD_COUNT": "1",
        "POCL_CPU_MAX_CU_COUNT": "1",
    }
    environment = os.environ | limits | {"HETERO_DEVICE": "cpu"}
    command = [sys.executable, "-m", __name__]
    yield subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.rstrip()


if __name__ == "__main__":
    try:
        for row in with_one_core_each():
            print(row)
    except AbsentError as absent:
        print(f"Dask: not measured, because {absent}")
