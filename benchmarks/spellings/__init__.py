"""One job in each of its usual spellings. None should cost over 1.5 times the luckiest."""

from collections.abc import Iterator

import numpy as np

import hetero as ht
from benchmarks.spellings import elements, indices, loops, stencils
from benchmarks.spellings.jobs import JOBS, Job, Spelling, values_of
from benchmarks.timing import Contender, Row, check

__all__ = ["elements", "indices", "loops", "run", "stencils"]

SIDE = 1000
_ROUNDS = 9


def run(jobs: list[Job] = JOBS, device: str = "cpu", side: int = SIDE) -> Iterator[Row]:
    """Each spelling's time is the least of several turns."""
    with ht.device(device):
        for job in jobs:
            contenders = [_contender(job, each, side) for each in job.spellings]
            turns = [[each.batch(5) for each in contenders] for _ in range(_ROUNDS)]
            times = dict(
                zip((each.name for each in contenders), np.min(turns, axis=0), strict=True)
            )
            luckiest = min(times, key=times.__getitem__)
            for name, seconds in times.items():
                if name != luckiest:
                    yield Row(f"{job.name}: {name}", seconds, luckiest, times[luckiest], 1 / 1.5)


def _contender(job: Job, spelling: Spelling, side: int) -> Contender:
    values, name = values_of(side), spelling.function.__name__.replace("_", " ")
    arguments = [_on_device(each) for each in spelling.arguments(values)]
    launch = ht.kernel(spelling.function)[spelling.shape(side)]
    launch(*arguments)
    check(arguments[0].numpy().ravel(), job.expected(values).ravel(), f"{job.name}: {name}", 1e-4)
    return Contender(name, lambda: launch(*arguments), arguments[0].numpy, wait=ht.synchronize)


def _on_device(value: object) -> object:
    return ht.array(value) if isinstance(value, np.ndarray) else value
