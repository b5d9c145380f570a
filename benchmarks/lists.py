"""Results of unknown number: a filter, a search with rare results, and a pipeline of tasks."""

import time
from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import pyopencl as cl

import hetero as ht
from benchmarks.opencl import peer_device
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race, uniform

_THRESHOLDS = {"1%": np.float32(0.99), "50%": np.float32(0.5)}


@ht.kernel
def keep(found, x, threshold):
    i = ht.global_id()
    if x[i] > threshold:
        found.append(x[i])


def filters(peers) -> Iterator[Row]:
    """`peers(x, threshold)` gives the contenders."""
    host = uniform(2**26)
    x = ht.array(host)

    def ours(threshold) -> ht.List:
        keep[x.shape](found := ht.List(np.float32), x, threshold)
        return found

    for share, threshold in _THRESHOLDS.items():
        work, expected = f"{x.device} keep {share} of 2^26 float32", host[host > threshold]
        contenders = keeping("hetero", partial(ours, threshold)), *peers(host, threshold)
        yield from race(work, expected, *contenders, rounds=3)


@numba.njit
def serial(x, threshold):
    out, count = np.empty_like(x), 0
    for value in x:
        if value > threshold:
            out[count] = value
            count += 1
    return out[:count]


def cpu_peers(x, threshold) -> list[Contender]:
    return [
        keeping("serial numba", partial(serial, x, threshold), target=1),
        keeping("NumPy", lambda: x[x > threshold], target=2),
    ]


def cupy_peers(host, threshold) -> list[Contender]:
    cupy = peer_module("cupy")
    x = cupy.asarray(host)
    return [
        keeping(
            "CuPy", lambda: x[x > threshold], cupy.asnumpy, 0.9, cupy.cuda.runtime.deviceSynchronize
        )
    ]


_GENERATE = """
void generate(LIST_ARG_DECL USER_ARG_DECL index_type i) {
    if (x[i] > threshold) APPEND_found(x[i]);
}
"""


def pyopencl_peers(device: ht.Device, host, threshold) -> list[Contender]:
    from pyopencl import algorithm, array, tools  # these need mako, which is optional

    queue = cl.CommandQueue(cl.Context([peer_device(device)]))
    x, pool = array.to_device(queue, host), tools.MemoryPool(tools.ImmediateAllocator(queue))
    builder = algorithm.ListOfListsBuilder(
        queue.context, [("found", np.float32)], _GENERATE, "float *x, float threshold"
    )

    def build():
        return builder(queue, len(host), x, threshold, allocator=pool)[0]["found"].lists

    return [keeping("ListOfListsBuilder", build, array.Array.get, 1, queue.finish)]


# --- a search


def is_rare(seed):
    value = np.uint32(seed)
    for _ in range(200):
        value = (value ^ (value >> 15)) * np.uint32(0x2C1B3C6D) + np.uint32(seed)
    return value < 2**15


@ht.kernel
def search(found):
    if is_rare(ht.global_id()):
        found.append(ht.global_id())


@ht.kernel
def only_count(total):
    if is_rare(ht.global_id()):
        ht.atomic_add(total, 0, 1)


def rare_results(count: int) -> Iterator[Row]:
    def collect() -> int:
        search[count](found := ht.List(np.int64))
        return len(found.numpy())

    def tally() -> int:
        only_count[count](total := ht.zeros(1, np.int64))
        return total.item()

    work = f"{ht.current_device()} search of 2^{count.bit_length() - 1} seeds"
    contenders = keeping("hetero", collect), keeping("only counting", tally, target=1 / 1.15)
    yield from race(work, np.array(tally()), *contenders, tolerance=0, rounds=5)


# --- tasks


@ht.kernel
def search_among(found, seeds, tries):
    for k in range(tries):
        if is_rare(seeds[ht.global_id()] + k):
            found.append(seeds[ht.global_id()] + k)


def pipeline(tasks: int = 24) -> Iterator[Row]:
    """The input's length is chosen so that making it takes as long as its task."""

    def make(number: int, draws: int) -> np.ndarray:
        return np.random.default_rng(number).integers(0, 2**31, draws, np.int32)[: 2**18]

    def task(seeds: np.ndarray) -> int:
        search_among[seeds.shape](found := ht.List(np.int64), ht.array(seeds), 1024)
        return int(found.numpy().sum())

    def seconds_of(work) -> float:
        work()
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    draws = 2**22
    for _ in range(2):
        ratio = seconds_of(partial(task, make(0, 2**18))) / seconds_of(partial(make, 0, draws))
        draws = max(2**18, int(draws * ratio))

    def inputs() -> Iterator[np.ndarray]:
        return (make(number, draws) for number in range(tasks))

    device = ht.current_device()
    ours = keeping("hetero", lambda: list(ht.imap(task, inputs(), devices=device, progress=False)))
    loop = keeping("a blocking loop", lambda: list(map(task, inputs())), target=1.7)
    expected = np.array(list(map(task, inputs())))
    yield from race(f"{device} imap of {tasks} tasks", expected, ours, loop, tolerance=0, rounds=3)


def on_cpu() -> Iterator[Row]:
    with ht.device("cpu"):
        yield from filters(cpu_peers)
        yield from rare_results(2**24)


def on_opencl() -> Iterator[Row]:
    peer_module("mako")  # pyopencl's builder needs it
    if not ht.devices("opencl"):
        raise AbsentError("there is no OpenCL driver")
    for device in ht.devices("opencl"):
        with device:
            yield from filters(partial(pyopencl_peers, device))


def on_cuda() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    with ht.device("cuda"):
        yield from filters(cupy_peers)
        yield from rare_results(2**29)
        yield from pipeline()
