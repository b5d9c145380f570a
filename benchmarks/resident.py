"""Time steps on resident arrays, beside a halo exchange that is written by hand."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError, Row, check, peer_module, uniform
from hetero.backends.cores import usable_cores
from hetero.runtime.device.devices import state_of

_SIDE, _STEPS, _ROUNDS = 4096, 1000, 3

Outcome = tuple[float, np.ndarray]  # the seconds for a step, and the field at the end


@ht.kernel
def diffuse(new, old):
    i, j = ht.global_id()
    height, width = old.shape
    rows = old[max(i - 1, 0), j] + old[min(i + 1, height - 1), j]
    new[i, j] = 0.2 * (rows + old[i, max(j - 1, 0)] + old[i, min(j + 1, width - 1)] + old[i, j])


def resident(devices, start: np.ndarray, steps: int) -> Outcome:
    with ht.spread(devices, progress=False) as run:
        old, new = run.array(start), run.array(start)
        began = time.perf_counter()
        for _ in range(steps):
            diffuse[old.shape](new, old)
            old, new = new, old
    seconds = time.perf_counter() - began
    moved = sum(each.nbytes for each in run.timeline)
    if moved != steps * 2 * start[0].nbytes:
        raise AssertionError(f"{moved} bytes have moved, which is not just the halos")
    return seconds / steps, old.numpy()


def by_hand(devices, start: np.ndarray, steps: int) -> Outcome:
    """Each device has half of the rows, and one more. The one that runs by itself starts first."""
    half = len(start) // 2
    halves = zip((start[: half + 1], start[half - 1 :]), devices, strict=True)
    (top, next_top), (bottom, next_bottom) = (
        [ht.array(rows, device=device) for _ in range(2)] for rows, device in halves
    )
    began = time.perf_counter()
    for _ in range(steps):
        diffuse[bottom.shape](next_bottom, bottom)
        diffuse[top.shape](next_top, top)
        top, next_top, bottom, next_bottom = next_top, top, next_bottom, bottom
        ht.copy(top[-1], bottom[1])
        ht.copy(bottom[0], top[-2])
    ht.synchronize()
    seconds = time.perf_counter() - began
    return seconds / steps, np.concatenate([top.numpy()[:-1], bottom.numpy()[1:]])


def _compared(work: str, ours: Callable, peer: str, theirs: Callable, target: float) -> Row:
    start = uniform((_SIDE, _SIDE))
    for each in (ours, theirs):
        each(start, 4)
    turns = [[each(start, _STEPS) for each in (ours, theirs)] for _ in range(_ROUNDS)]
    check(turns[-1][0][1], turns[-1][1][1], work, 1e-4)
    own, other = (statistics.median(turn[k][0] for turn in turns) for k in range(2))
    return Row(work, own, peer, other, target)


def _pair(devices: list[ht.Device]) -> Row:
    work = f"a step of 4096^2 on {' and '.join(map(str, devices))}"
    return _compared(
        work, partial(resident, devices), "halos by hand", partial(by_hand, devices), 1
    )


def _with_half_the_cores_each() -> Iterator[Row]:
    twins = [each for each in ht.devices() if state_of(each).properties.identity == "cpu"][:2]
    if len(twins) < 2:
        raise AbsentError("there is no OpenCL driver for the CPU")
    yield _pair(twins)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with peer_module("distributed").Client(n_workers=2, set_as_default=False, **options) as client:
        ours, theirs = partial(resident, client), partial(resident, twins)
        yield _compared("the same on two Dask workers", ours, "in one process", theirs, 0.7)


def on_cpu() -> Iterator[str]:
    """In a new process, since drivers read their number of threads once."""
    names = ("HETERO_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
    limits = dict.fromkeys(names, str(max(usable_cores() // 2, 1))) | {"HETERO_DEVICE": "cpu"}
    yield subprocess.run(
        [sys.executable, "-m", __name__],
        env=os.environ | limits,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.rstrip()


def on_gpu() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    gpu = ht.device("cuda")
    yield _pair([ht.device("cpu"), gpu])
    for other in [each for each in ht.devices() if each.model == gpu.model and each is not gpu][:1]:
        yield _pair([gpu, other])


if __name__ == "__main__":
    try:
        for row in _with_half_the_cores_each():
            print(row)
    except AbsentError as absent:
        print(f"resident arrays: not all measured, because {absent}")
