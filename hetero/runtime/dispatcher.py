"""Chooses the device for a launch on host arrays, when the user has named none.

The CPU goes first, because it needs no start-up and no copies. A GPU is tried once a kernel has
lost enough time on the CPU to make starting one worthwhile. From then on, measurements decide.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from hetero.backends.cores import usable_cores
from hetero.runtime import registry
from hetero.runtime.devices import Device
from hetero.runtime.display import duration
from hetero.runtime.launch import Launch
from hetero.runtime.staging import Piece, bytes_moved, piece_of
from hetero.runtime.submit import obstacle

# Round figures for ordinary hardware. They only decide what is worth measuring.
_OPERATIONS_PER_LANE = 2e9  # a second
_GPU_OPERATIONS = 5e12
_LINK_BYTES = 12e9
_GPU_LATENCY = 2e-4
_UNKNOWN_STARTUP = 2.0

_LEAST_GAIN = 1.3
_HORIZON = 20  # a loop is expected to go on for this many times as long as it has run
_TRIALS = 2  # a first run pays for page faults and for buffers


class Choice(NamedTuple):
    device: Device
    reason: str
    is_settled: bool = True  # more launches like this one would not change it
    gpu_seconds: float | None = None  # what a GPU is expected to take, where that was worked out


@dataclass
class Record:
    """How a kernel has done on one device, at one scale of work."""

    rates: list[float] = field(default_factory=list)  # seconds for an operation, latest last
    runs: int = 0
    lost_seconds: float = 0.0  # against a GPU


def choose(launch: Launch) -> Choice:
    cpu = registry.device("cpu")
    measured = _measured(launch, cpu)
    rate = _OPERATIONS_PER_LANE * usable_cores() * cpu._hardware.compiler.target.lanes
    on_cpu = _work(launch) / rate if measured is None else measured
    verb = "should take" if measured is None else "takes"
    cost = f"it {verb} about {duration(on_cpu)} on the CPU"
    if on_cpu < _GPU_LATENCY:
        return Choice(cpu, f"{cost}, less than a trip to a GPU", measured is not None)
    pieces = {leaf: piece_of(launch, leaf) for leaf in launch.specialisation.used}
    copying = _GPU_LATENCY + sum(bytes_moved(pieces)) / _LINK_BYTES
    on_gpu = copying + min(_work(launch) / _GPU_OPERATIONS, on_cpu / 10)
    if on_cpu < on_gpu * _LEAST_GAIN:
        reason = f"{cost}, and copying its arrays to and from a GPU about {duration(copying)}"
        return Choice(cpu, reason, _record(launch, cpu).runs >= _TRIALS)
    record = _record(launch, cpu)
    # One launch can repay the start-up by itself, but only a measurement is trusted to say so.
    budget = record.lost_seconds * _HORIZON if record.runs > _TRIALS else 0.0
    budget = max(budget, on_cpu - on_gpu if measured else 0.0)
    too_early = Choice(cpu, f"{cost}, which does not yet repay starting a GPU", False, on_gpu)
    if budget < _UNKNOWN_STARTUP and not registry.has_looked_for_gpus():
        return too_early
    gpu = next((each for each in registry.gpus() if _suits(launch, each, pieces)), None)
    if gpu is None:
        return Choice(cpu, f"{cost}, and there is no GPU that can run it")
    tried = any(device is gpu for device, _ in launch.specialisation.records)
    if not tried and budget < gpu._hardware.startup_seconds():
        return too_early
    if _record(launch, gpu).runs < _TRIALS:
        return Choice(
            gpu, f"{cost}, and should take {duration(on_gpu)} on {gpu} with copies", False
        )
    on_gpu = _measured(launch, gpu) or 0.0
    if on_gpu == float("inf"):
        return Choice(cpu, f"{cost}, and it failed on {gpu}")
    return Choice(
        gpu if on_gpu < on_cpu else cpu, f"{cost}, and {duration(on_gpu)} on {gpu} with copies"
    )


def observe(launch: Launch, choice: Choice, seconds: float) -> None:
    record = launch.specialisation.records.setdefault((choice.device, _scale(launch)), Record())
    record.rates = [*record.rates[-2:], seconds / max(_work(launch), 1)]
    record.runs += 1
    if choice.gpu_seconds is not None and record.runs > 1:
        record.lost_seconds += max(seconds - choice.gpu_seconds, 0)


def pass_over(launch: Launch, device: Device) -> None:
    """The device could not run it after all."""
    launch.specialisation.records[device, _scale(launch)] = Record([float("inf")], _TRIALS)


def _suits(launch: Launch, gpu: Device, pieces: dict[int, Piece]) -> bool:
    sizes = [piece.host.nbytes for piece in pieces.values()]
    fits = sum(sizes) < gpu.memory and max(sizes, default=0) <= gpu._facts.largest_allocation
    keeps_precision = gpu.supports_float64 or not launch.specialisation.uses_float64
    return fits and keeps_precision and not obstacle(launch, gpu)


def _work(launch: Launch) -> int:
    return launch.count * launch.operations


def _scale(launch: Launch) -> int:
    """Launches within a factor of four share their measurements."""
    return _work(launch).bit_length() // 2


def _record(launch: Launch, device: Device) -> Record:
    record: Record = launch.specialisation.records.get((device, _scale(launch))) or Record()
    return record


def _measured(launch: Launch, device: Device) -> float | None:
    rates = _record(launch, device).rates
    return min(rates) * _work(launch) if rates else None
