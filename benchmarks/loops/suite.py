"""Races each program against its peers, at both precisions, and judges the speeds together."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import hetero as ht
from benchmarks.loops import (
    applications,
    atomics,
    long_loops,
    peers,
    permuted,
    reuse,
    stencils,
    uneven,
)
from benchmarks.loops.program import PRECISIONS, Program
from benchmarks.timing import AbsentError, Contender, Row

KINDS = {
    kind.__name__.rpartition(".")[2]: kind.PROGRAMS
    for kind in (reuse, long_loops, uneven, permuted, stencils, atomics, applications)
}
PROGRAMS = {program.name: program for kind in KINDS.values() for program in kind}
Lines = Iterator[Row | str]

# For the programs that have no targets of their own, by precision: the mean and the least speed.
_TARGETS = {"standard": (0.7, None), "fast": (1.0, 0.5)}
_OPENCL_TARGET = 0.85
_HOPELESS = 3  # a peer that takes this many times as long as another is timed only once


@dataclass(frozen=True)
class Pace:
    rounds: int
    batch_seconds: float
    rest_seconds: float  # lets the last contender's idle threads stop spinning


_PACES = {"cpu": Pace(3, 0.03, 0.15), "cuda": Pace(3, 0.005, 0)}


def chosen(patterns: Sequence[str]) -> list[Program]:
    """The programs of these kinds, or with these words in their names."""
    patterns = patterns or [kind for kind in KINDS if kind != "applications"]
    return [
        program
        for kind, programs in KINDS.items()
        for program in programs
        if any(each in program.name or each == kind for each in patterns)
    ]


def _seconds(ours: list[Contender], rivals: list[Contender], pace: Pace) -> dict[str, float]:
    """The median time of each, taken in turns."""
    first = {each.name: each.batch(1) for each in ours + rivals}
    limit = _HOPELESS * min(first[each.name] for each in rivals)
    timed = ours + [each for each in rivals if first[each.name] < limit + 1e-3]
    times: dict[str, list[float]] = {each.name: [] for each in timed}
    for turn in range(pace.rounds):
        for each in timed:
            if turn and first[each.name] > 20 * pace.batch_seconds:
                continue
            time.sleep(pace.rest_seconds)
            count = 1 + int(pace.batch_seconds / min([first[each.name], *times[each.name]]))
            times[each.name].append(each.batch(count))
    return first | {name: statistics.median(each) for name, each in times.items()}


class Heat:
    """One program's race. Those who enter are checked against the first."""

    def __init__(self, program: Program, backend: str) -> None:
        self.program, self.backend = program, backend
        self.expected: list | None = None
        self.failures: list[str] = []

    def enter(self, name: str, make: Callable[[], Contender | None]) -> list[Contender]:
        """The contender, unless it is absent, fails or gives a wrong result."""
        try:
            if not (contender := make()):
                return []
            contender.batch(1)
            results = [peers.comparable(each, self.backend) for each in contender.result()]
            self.expected = self.expected or results
            for actual, expected in zip(results, self.expected, strict=True):
                if not peers.is_close(actual, expected, self.program):
                    raise AssertionError("wrong result")
        except AbsentError as reason:
            self.failures.append(f"{name}: not measured, because {reason}")
        except Exception as error:
            self.failures.append(f"{self.program.name}, by {name}: FAILED: {error!r:.300}")
        else:
            return [replace(contender, name=name)]
        return []


def _against_peers(program: Program, device: ht.Device, divisor: int, names: Sequence[str]):
    heat = Heat(program, device.backend)
    shape, arguments = program.arguments(device, divisor)
    # A launch on memory that another library can see waits for its end, so peers get copies.
    shared = [each.copy() if isinstance(each, ht.Array) else each for each in arguments]
    rivals, ours = [], []
    for name in names:
        rivals += heat.enter(name, partial(peers.contender, name, device.backend, program, shared))
    for precision in PRECISIONS if rivals else ():
        ours += heat.enter(precision, partial(program.contender, precision, shape, arguments))
    yield from heat.failures
    if not ours:
        return
    seconds = _seconds(ours, rivals, _PACES[device.backend])
    peer = min((each.name for each in rivals), key=seconds.get)
    targets = (program.targets or {}).get(device.backend, (None, None))
    for each in ours:
        target = targets[PRECISIONS.index(each.name)]
        if program.targets is None:
            target = _TARGETS[each.name][1]
        work = _title(program, device, each.name)
        yield each.name, Row(work, seconds[each.name], peer, seconds[peer], target)


def _against_cuda(program: Program, device: ht.Device, divisor: int):
    heat = Heat(program, "cuda")
    launches = [program.arguments(each, divisor) for each in (ht.device("cuda"), device)]
    for precision in PRECISIONS:
        cuda, opencl = (
            heat.enter(f"{backend}, {precision}", partial(program.contender, precision, *launch))
            for backend, launch in zip(("CUDA", "OpenCL"), launches, strict=True)
        )
        if cuda and opencl:
            ours, theirs = _seconds(opencl, cuda, _PACES["cuda"]).values()
            work = _title(program, device, precision)
            yield precision, Row(work, ours, "hetero on CUDA", theirs, _OPENCL_TARGET)
    yield from heat.failures


def _title(program: Program, device: ht.Device, precision: str) -> str:
    return f"{device.backend} {program.name}{', fast' * (precision == 'fast')}"


def _judged(speed: float, target: float | None) -> str:
    verdict = f" ({target:.2f}x {'met' if speed >= target else 'MISSED'})" if target else ""
    return f"{speed:.2f}x{verdict}"


def _summary(heading: str, speeds: dict[str, float], targets: tuple) -> Iterator[str]:
    if speeds:
        mean, slowest = statistics.geometric_mean(speeds.values()), min(speeds, key=speeds.get)
        yield (
            f"{heading}: geometric mean of {len(speeds)} {_judged(mean, targets[0])}; "
            f"minimum, at {slowest}, {_judged(speeds[slowest], targets[1])}"
        )


def _hold(race: Callable, programs: list[Program], device: ht.Device, targets: dict) -> Lines:
    speeds: dict[str, dict[str, float]] = {precision: {} for precision in PRECISIONS}
    said = set()
    for program in programs:
        for line in race(program, device):
            if isinstance(line, tuple):
                precision, row = line
                speeds[precision][program.name] = row.peer_seconds / row.seconds
                yield row
            elif line not in said:
                said.add(line)
                yield line
        peers.free_memory()
    for precision, of_all in speeds.items():
        headline = {name: speed for name, speed in of_all.items() if PROGRAMS[name].targets}
        others = {name: speed for name, speed in of_all.items() if name not in headline}
        yield from _summary(f"{device.name} headline, {precision}", headline, (None, None))
        yield from _summary(
            f"{device.name} other programs, {precision}", others, targets[precision]
        )


def _compile(device: str, divisor: int, name: str) -> None:
    with suppress(Exception):  # the race reports it
        launch = PROGRAMS[name].arguments(ht.device(device), divisor)
        for precision in PRECISIONS:
            PROGRAMS[name].contender(precision, *launch).batch(1)


def warm(programs: list[Program], device: ht.Device, divisor: int) -> None:
    """Fills the disk cache, by running each program once in one of several processes."""
    workers = max(1, min(os.cpu_count() or 1, len(programs), device.memory // (6 << 30)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_compile, device.name, divisor), [each.name for each in programs]))


def usual_divisor(device: ht.Device) -> int:
    """What the first size of each program is divided by."""
    if device.backend != "cpu":
        return 1
    return 2 if (os.cpu_count() or 1) >= 8 and device.memory >= 24 << 30 else 4


def on(
    device: ht.Device, patterns: Sequence[str] = (), divisor: int = 0, names: Sequence[str] = ()
) -> Lines:
    """`names` are those of the peers, by default all."""
    divisor = divisor or usual_divisor(device)
    if divisor > 1:
        yield f"{device.name}: the first size of each program is divided by {divisor}"
    if device.backend == "opencl":
        race = partial(_against_cuda, divisor=divisor)
        targets = dict.fromkeys(PRECISIONS, (_OPENCL_TARGET, None))
    else:
        race = partial(_against_peers, divisor=divisor, names=names or peers.PEERS[device.backend])
        targets = _TARGETS
    yield from _hold(race, chosen(patterns), device, targets)


def on_cpu(patterns: Sequence[str] = ()) -> Lines:
    yield from on(ht.device("cpu"), patterns)


def on_cuda(patterns: Sequence[str] = ()) -> Lines:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    yield from on(ht.device("cuda"), patterns)


applications_on_cpu = partial(on_cpu, ["applications"])
applications_on_cuda = partial(on_cuda, ["applications"])


def on_opencl() -> Lines:
    models = {each.model for each in ht.devices("cuda")[:1]}
    twins = [each for each in ht.devices("opencl") if any(name in each.model for name in models)]
    if not twins:
        raise AbsentError("no GPU has both CUDA and OpenCL")
    yield from on(twins[0])
