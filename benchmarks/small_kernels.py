"""A step of eight tiny kernels as a graph, against loops of launches; and what fusion gains."""

import ctypes
import math
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pyopencl as cl

import hetero as ht
from benchmarks.opencl import buffers_on, peer_device
from benchmarks.timing import AbsentError, Contender, Row, race, uniform

COUNT, STEPS = 10_000, 100
A, B = np.float32([10 * np.arange(1, COUNT + 1) / COUNT, np.arange(1, COUNT + 1) / 50])
WORKS = {"the step": False, "a chain of eight": True}  # whether the second half reads the first's


@ht.kernel(group=64)
def grow(c, a, b):
    i = ht.global_id()
    c[i] = math.pow(math.exp(b[i] * math.sin(a[i])), 1 / b[i])


@ht.kernel(group=64)
def raise_to(c, b):
    i = ht.global_id()
    c[i] = math.pow(c[i], b[i])


@ht.kernel(group=64)
def shrink(c, b):
    i = ht.global_id()
    c[i] = math.log(c[i]) / b[i]


@ht.kernel(group=64)
def unbend(c):
    i = ht.global_id()
    c[i] = math.asin(c[i])


def step(launch: Callable, kernels: tuple, a, b, c, is_chain: bool) -> None:
    for source in (a, c if is_chain else a):
        for kernel, arguments in zip(kernels, ((c, source, b), (c, b), (c, b), (c,)), strict=True):
            launch(kernel, *arguments)


def by_numpy(is_chain: bool) -> tuple[np.ndarray, np.ndarray]:
    """The result, and where rounding cannot change it much: away from subnormals and from ±1."""
    c, is_clear = A, np.full(COUNT, True)
    with np.errstate(all="ignore"):
        for _ in range(1 + is_chain):
            grown = np.exp(B * np.sin(c))
            again = (grown ** (1 / B)) ** B
            sine = np.log(again) / B
            c = np.arcsin(sine)
            is_clear &= ~(abs(abs(sine) - 1) < 1e-4) & ~((grown > 0) & (grown < 2e-38))
    return c, is_clear


def captured(is_chain: bool) -> tuple[ht.Graph, ht.Array]:
    a, b, c = ht.array(A), ht.array(B), ht.zeros(COUNT, np.float32)
    kernels = (grow, raise_to, shrink, unbend)
    with ht.capture() as graph:
        step(lambda kernel, *arguments: kernel[COUNT](*arguments), kernels, a, b, c, is_chain)
    return graph, c


def against(peers: Callable[[bool], list[Contender]]) -> Iterator[Row]:
    for work, is_chain in WORKS.items():
        graph, c = captured(is_chain)
        expected, is_clear = by_numpy(is_chain)

        def comparable(values: np.ndarray, is_clear: np.ndarray = is_clear) -> np.ndarray:
            return np.nan_to_num(values[is_clear], nan=100) + 2  # no result is near 0 then

        ours = Contender("hetero", lambda graph=graph: graph.run(STEPS).wait(), c.numpy)
        contenders = (
            replace(each, result=lambda read=each.result: comparable(read()))
            for each in (ours, *peers(is_chain))
        )
        title = f"{graph.device} {work}, captured"
        for row in race(title, comparable(expected), *contenders, tolerance=1e-3):
            yield replace(row, seconds=row.seconds / STEPS, peer_seconds=row.peer_seconds / STEPS)


# --- the peers

ONE = np.float32(1)


@numba.njit(parallel=True)
def numba_grow(c, a, b):
    for i in numba.prange(len(c)):
        c[i] = math.pow(math.exp(b[i] * math.sin(a[i])), ONE / b[i])


@numba.njit(parallel=True)
def numba_raise_to(c, b):
    for i in numba.prange(len(c)):
        c[i] = math.pow(c[i], b[i])


@numba.njit(parallel=True)
def numba_shrink(c, b):
    for i in numba.prange(len(c)):
        c[i] = math.log(c[i]) / b[i]


@numba.njit(parallel=True)
def numba_unbend(c):
    for i in numba.prange(len(c)):
        c[i] = math.asin(c[i])


def by_numba(is_chain: bool) -> list[Contender]:
    c, kernels = np.zeros_like(A), (numba_grow, numba_raise_to, numba_shrink, numba_unbend)

    def loop() -> None:
        for _ in range(STEPS):
            step(lambda kernel, *arguments: kernel(*arguments), kernels, A, B, c, is_chain)

    return [Contender("numba prange loop", loop, lambda: c, 3)]


_OPENCL_C = """
#define EACH int i = get_global_id(0); if (i < %d) c[i] =
kernel void grow(global float *c, global const float *a, global const float *b) {
    EACH pow(exp(b[i] * sin(a[i])), 1 / b[i]);
}
kernel void raise_to(global float *c, global const float *b) { EACH pow(c[i], b[i]); }
kernel void shrink(global float *c, global const float *b) { EACH log(c[i]) / b[i]; }
kernel void unbend(global float *c) { EACH asin(c[i]); }
"""


def by_pyopencl(device: ht.Device, is_chain: bool) -> list[Contender]:
    result = np.zeros_like(A)
    queue, (a, b, c) = buffers_on(peer_device(device), A, B, result)
    program = cl.Program(queue.context, _OPENCL_C % COUNT).build()
    kernels = tuple(cl.Kernel(program, name) for name in ("grow", "raise_to", "shrink", "unbend"))
    sizes = (ht.round_up(COUNT, 64),), (64,)

    def loop() -> None:
        for _ in range(STEPS):
            step(lambda kernel, *rest: kernel(queue, *sizes, *rest), kernels, a, b, c, is_chain)
        queue.finish()

    def read() -> np.ndarray:
        cl.enqueue_copy(queue, result, c)
        return result

    return [Contender("pyopencl loop", loop, read, 4)]


def cuda_library() -> ctypes.CDLL:
    if not shutil.which("nvcc"):
        raise AbsentError("nvcc is not installed")
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder) / "peer.so", Path(__file__).with_suffix(".cu")
        options = ["-O3", "-arch=native", "--shared", "-Xcompiler", "-fPIC"]
        subprocess.run(["nvcc", *options, "-o", library, source], check=True)
        return ctypes.CDLL(str(library))


def by_cuda_cpp(library: ctypes.CDLL, is_chain: bool) -> list[Contender]:
    if status := library.prepare(A.ctypes, B.ctypes, COUNT, is_chain):
        raise AbsentError(f"the CUDA C++ peer fails with error {status}")

    def read(as_graph: bool) -> np.ndarray:
        library.result((host := np.zeros_like(A)).ctypes, as_graph)
        return host

    return [
        Contender(name, partial(library.run, STEPS, as_graph), partial(read, as_graph), target)
        for name, as_graph, target in (("CUDA C++ loop", False, 8), ("CUDA C++ graph", True, 3))
    ]


# --- host work beside a graph, and fusion


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def beside_host_work(steps: int) -> Iterator[Row]:
    """The host's work is plain Python, which holds the GIL."""
    graph, _ = captured(is_chain=False)
    bases = uniform(2000).tolist()

    def host(rounds: int) -> None:
        for _ in range(rounds):
            sum(math.pow(base, 1.7) for base in bases)

    def both() -> None:
        event = graph.run(steps)
        host(rounds)
        event.wait()

    def device() -> None:
        graph.run(steps).wait()

    device_seconds = min(seconds_of(device) for _ in range(3))
    rounds = max(
        1, round(10 * device_seconds / min(seconds_of(partial(host, 10)) for _ in range(3)))
    )
    turns = [list(map(seconds_of, (both, device, partial(host, rounds)))) for _ in range(9)]
    together, *apart = map(statistics.median, zip(*turns, strict=True))
    work = f"{graph.device} {steps} steps beside host work"
    yield Row(work, together, "the longer of the two", max(apart), 1 / 1.15)


@ht.kernel
def scale(x, factor):
    x[ht.global_id()] *= factor


@ht.kernel
def shift(x, amount):
    x[ht.global_id()] += amount


@ht.kernel
def fold(x):
    x[ht.global_id()] = abs(x[ht.global_id()])


@ht.kernel
def cap(x, most):
    x[ht.global_id()] = min(x[ht.global_id()], most)


def fusion() -> Iterator[Row]:
    start = uniform(2**26)

    def contender(name: str, fuse: bool) -> Contender:
        x = ht.array(start)
        with ht.capture(fuse=fuse) as graph:
            for factor in (0.75, 1.5):
                scale[x.shape](x, factor)
                shift[x.shape](x, -0.25)
                fold[x.shape](x)
                cap[x.shape](x, 0.45)

        def once() -> np.ndarray:
            x[...] = start
            graph.run()
            return x.numpy()

        return Contender(name, graph.run, once, 4, x.device.synchronize)

    expected = start
    for factor in (0.75, 1.5):
        expected = np.minimum(abs(expected * factor - 0.25), 0.45)
    work = f"{ht.current_device()} eight updates of 2^26 float32"
    yield from race(
        work, expected, contender("hetero", True), contender("unfused", False), rounds=5
    )


def run() -> Iterator[Row]:
    with ht.device("cpu"):
        yield from against(by_numba)
        yield from fusion()


def run_on_gpu() -> Iterator[Row]:
    gpus = [each for each in ht.devices("opencl") if peer_device(each).type & cl.device_type.GPU]
    if not gpus + ht.devices("cuda"):
        raise AbsentError("there is no GPU")
    for device in (*gpus, *ht.devices("cuda")):
        with device:
            yield from fusion()
            for steps in (STEPS, 100 * STEPS):
                yield from beside_host_work(steps)
            if device.backend == "cuda":
                yield from against(partial(by_cuda_cpp, cuda_library()))
            else:
                yield from against(partial(by_pyopencl, device))
