"""A million launches and 10,000 allocations from eight threads, and the memory that is in use."""

import gc
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError
from hetero.runtime.device.devices import state_of

_THREADS, _ROUNDS, _ALLOCATIONS, _LAUNCHES = 8, 5, 250, 100  # the last two multiply
_STATUS = Path("/proc/self/status")


@ht.kernel
def count_at(counts, places):
    i = ht.global_id()
    counts[places[i]] += 1


def work(device: ht.Device, thread: int) -> None:
    random = np.random.default_rng(thread)
    with device, ht.Stream() if thread % 2 else nullcontext():
        places = ht.array(np.arange(64))
        for length in random.choice([2**6, 2**12, 2**16], _ALLOCATIONS).tolist():
            counts = ht.zeros(length, np.int32)
            for _ in range(_LAUNCHES):
                count_at[64](counts, places)
            if counts[63] != _LAUNCHES:
                raise AssertionError("wrong result: the soak run")


def host_megabytes() -> float:
    gc.collect()
    return int(re.search(r"VmRSS:\s*(\d+)", _STATUS.read_text())[1]) / 1024


def device_megabytes(device: ht.Device) -> float | None:
    """Only CUDA's driver tells. The memory of a CPU device is the host's."""
    if not (state_of(device).properties.is_gpu and ht.devices("cuda")):
        return None
    from cuda.bindings import driver

    free, total = state_of(ht.device("cuda")).hardware._context.call(driver.cuMemGetInfo)
    return (total - free) / 2**20


def run() -> Iterator[str]:
    if not _STATUS.exists():
        raise AbsentError("this system does not tell a process's memory")
    for device in ht.devices():
        sizes = []
        for _ in range(_ROUNDS):
            with ThreadPoolExecutor(_THREADS) as threads:
                list(threads.map(partial(work, device), range(_THREADS)))
            sizes.append((host_megabytes(), device_megabytes(device)))
        for where, megabytes in zip(("host", "device"), zip(*sizes, strict=True), strict=True):
            if None not in megabytes:
                figures = ", ".join(f"{each:.0f}" for each in megabytes)
                yield f"{device} soak: MiB on the {where} after each 200,000 launches: {figures}"
