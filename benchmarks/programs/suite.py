"""Races each program against its peers, and judges the speeds together."""

import importlib
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

import hetero as ht
from benchmarks.programs import with_c, with_hetero
from benchmarks.programs.problems import PROGRAMS, Problem
from benchmarks.timing import AbsentError, Contender, Row, race

Names = Sequence[str] | None
Lines = Iterator[Row | str]


@dataclass(frozen=True)
class Contest:
    peers: dict[str, str]  # by name, where each one's contender is made
    mean_target: float
    least_target: float
    rival: str | None = None  # the peer that decides; by default the fastest at each program


_CPU = Contest(
    {
        "numba prange": "with_numba:contender",
        "Taichi": "with_taichi:contender",
        "Warp": "with_warp:contender",
        "OpenCL C": "with_c:as_opencl_on_cpu",
    },
    mean_target=1.5,
    least_target=0.9,
)
_CUDA = Contest(
    {"CUDA C": "with_c:as_cuda", "numba.cuda": "with_numba_cuda:contender"}, 1, 0.85, "CUDA C"
)
_OPENCL = Contest({"OpenCL C": "with_c:as_opencl"}, 1, 0.85, "OpenCL C")
# Only a CPU has idle threads that spin into the next contender's turn.
_REST_SECONDS = {"tiny": 0, "cpu": 0.05, "gpu": 0}


def checked(contender: Contender, problem: Problem) -> Contender:
    """Judges the first launch by the program's own rule, which leaves `race` nothing to check."""
    contender.batch(1)
    if not problem.is_solved_by(contender.result()):
        raise AssertionError(f"wrong result: {problem}, by {contender.name}")
    return replace(contender, result=lambda: np.empty(0))


def _race(
    problem: Problem, device: ht.Device, size: str, peers: dict[str, str], absent: dict[str, str]
) -> list[Row]:
    """Adds the peers that turn out to be missing to `absent`, with the reasons."""
    contenders = [with_hetero.contender(problem, device)]
    for name, maker in peers.items():
        try:
            module, function = maker.split(":")
            make = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            contenders.append(make(problem, device))
        except AbsentError as reason:
            absent[name] = str(reason)
    rows = race(
        f"{device.name} {problem}",
        np.empty(0),
        *(checked(each, problem) for each in contenders),
        rounds=5,
        batch_seconds=0.02,
        rest_seconds=_REST_SECONDS[size],
    )
    return list(rows)


def _verdict(contest: Contest, device: ht.Device, speeds: dict[str, float]) -> str:
    heading = f"{device.name} against {contest.rival or 'the fastest peer of each program'}"
    if not speeds:
        return f"{heading}: not measured"
    mean, slowest = statistics.geometric_mean(speeds.values()), min(speeds, key=speeds.get)
    return (
        f"{heading}: geometric mean of {len(speeds)} {_judged(mean, contest.mean_target)}; "
        f"minimum, at {slowest}, {_judged(speeds[slowest], contest.least_target)}"
    )


def _judged(speed: float, target: float) -> str:
    return f"{speed:.2f}x ({target:.2f}x {'met' if speed >= target else 'MISSED'})"


def _hold(contest: Contest, device: ht.Device, size: str, names: Names) -> Lines:
    speeds, absent = {}, {}
    for name in names or PROGRAMS:
        rows = _race(Problem(name, size), device, size, contest.peers, absent)
        if rivals := [row for row in rows if contest.rival in (None, row.peer)]:
            deciding = min(rivals, key=lambda row: row.peer_seconds)
            deciding.target = contest.least_target
            speeds[name] = deciding.peer_seconds / deciding.seconds
        yield from rows
    for peer, reason in absent.items():
        yield f"{peer}: not measured, because {reason}"
    yield _verdict(contest, device, speeds)


def on_cpu(names: Names = None, size: str = "cpu") -> Lines:
    yield from _hold(_CPU, ht.device("cpu"), size, names)


def on_cuda(names: Names = None, size: str = "gpu") -> Lines:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    yield from _hold(_CUDA, ht.device("cuda"), size, names)


def on_opencl(
    names: Names = None, devices: Sequence[ht.Device | str] | None = None, size: str | None = None
) -> Lines:
    if not ht.devices("opencl"):
        raise AbsentError("there is no OpenCL driver")
    for device in map(ht.device, devices or ht.devices("opencl")):
        yield from _hold(
            _OPENCL, device, size or ("cpu" if with_c.is_cpu(device) else "gpu"), names
        )
