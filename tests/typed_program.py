"""A user's program, which `.ci/install` checks with `mypy --strict`."""

import math

import numpy as np
from numpy.typing import NDArray

import hetero as ht


@ht.kernel(group=(4, 4), precision="exact")
def peaks(found: ht.List, counts: NDArray[np.int32], image: NDArray[np.float32]) -> None:
    i, j = ht.global_id()
    tile = ht.local_array((4, 4), np.float32)
    tile[ht.local_id()] = math.sqrt(image[i, j]) + ht.random.uniform(1, i)
    ht.barrier()
    if tile[ht.local_id()] == ht.group_max(tile[ht.local_id()]):
        found.append(i)
        ht.atomic_add(counts, ht.group_id(0), 1)


def count_peaks(side: int) -> int:
    found, image = ht.List(np.int64), ht.full((side, side), 1, np.float32)
    peaks[image.shape](found, ht.zeros(side, np.int32), image)
    return len(found)


with ht.Stream("cpu") as stream, ht.capture() as step:
    total = ht.reduce(ht.zeros(4))
seconds: float = step.run(times=2).seconds_since(stream.record())
with ht.spread(["cpu"], tile=(2, 2)) as run:
    product = ht.linalg.matvec(np.eye(4), np.ones(4))
phases: list[str] = [span.phase for span in run.timeline]
counts: list[int] = list(ht.imap(count_peaks, [4, 8]))
