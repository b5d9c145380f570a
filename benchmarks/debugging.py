"""The 15 programs under `ht.debug`, beside plain runs and beside numba's CUDA simulator."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import hetero as ht
from benchmarks.programs import with_hetero
from benchmarks.programs.problems import PROGRAMS, Problem
from benchmarks.programs.suite import checked
from benchmarks.timing import AbsentError, Contender, Row, race

# The simulator lacks `rsqrtf`, and would start a thread for each of the dot product's 262,144 ids.
_LEFT_OUT = ("dot", "nbody")


def _debugged(problem: Problem, device: ht.Device) -> Contender:
    plain = with_hetero.contender(problem, device)

    def run() -> None:
        with ht.debug():
            plain.run()

    return checked(replace(plain, run=run), problem)


def _against_plain(device: ht.Device, size: str) -> Iterator[Row | str]:
    factors = []
    for problem in (Problem(name, size) for name in PROGRAMS):
        plain = replace(with_hetero.contender(problem, device), name="a plain run", target=1 / 20)
        pair = _debugged(problem, device), checked(plain, problem)
        for row in race(f"{device} debug {problem}", np.empty(0), *pair, rounds=3):
            factors.append(row.seconds / row.peer_seconds)
            yield row
    mean = statistics.geometric_mean(factors)
    yield f"{device}: debugged runs take {mean:.1f} times as long, and at most {max(factors):.1f}"


def _against_simulator(device: ht.Device) -> Iterator[Row]:
    """At the tiny sizes, since the simulator would take days over the others."""
    command = [sys.executable, "-m", __name__]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    output = subprocess.check_output(command, env=environment, text=True)
    for name, theirs in json.loads(output).items():
        contender = _debugged(problem := Problem(name, "tiny"), device)
        ours = statistics.median(contender.batch(10) for _ in range(5))
        yield Row(f"{device} debug {problem}", ours, "numba's simulator", theirs, 100)


def on_cpu() -> Iterator[Row | str]:
    yield from _against_plain(ht.device("cpu"), "cpu")
    yield from _against_simulator(ht.device("cpu"))


def on_cuda() -> Iterator[Row | str]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    yield from _against_plain(ht.device("cuda"), "gpu")


def _simulated(name: str) -> float:
    from benchmarks.programs import with_numba_cuda

    problem = Problem(name, "tiny")
    return checked(with_numba_cuda.contender(problem, ht.device("cpu")), problem).batch(1)


if __name__ == "__main__":  # numba chooses the simulator when it is imported
    print(json.dumps({name: _simulated(name) for name in PROGRAMS if name not in _LEFT_OUT}))
