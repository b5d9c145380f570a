"""Chooses the device for a launch on host arrays, when the user has named none.

It predicts each device's time from the launch's bytes and operations, until it has measured one.
The CPU goes first, because it needs no start-up and no copies, unless the prediction is safe and
says that one launch repays a GPU. Otherwise a GPU is tried once a kernel has lost enough time.
"""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

from hetero.compiler.analysis.accesses import volume
from hetero.language.errors import DeviceError, KernelWarning
from hetero.runtime import registry
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import Piece, bytes_moved, piece_of
from hetero.runtime.launch.submit import Outcome, obstacle, submit
from hetero.runtime.placement import calibration
from hetero.runtime.support.display import duration

_UNKNOWN_STARTUP = 2.0  # seconds, for a GPU's driver and a first kernel's compiling
_PREPARING = 2e-4  # seconds of Python that a launch with copies takes, besides what is measured
_LEAST_GAIN = 1.15
_CAUTION = 3  # the factor by which a prediction may be too slow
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
    is_chosen: bool = False  # for good


def dispatch(launch: Launch) -> tuple[Choice, Outcome]:
    """Chooses, runs, and learns from it."""
    choice = choose(launch)
    device = choice.device
    # If the device has no float64, the kernel does no work in it, but may be passed some.
    on_device = launch if device.supports_float64 else launch.without_float64()
    try:
        if state_of(device).properties.is_gpu:
            _calibrate(device)
        outcome = submit(on_device, device)
    except (DeviceError, MemoryError) as error:
        if not state_of(device).properties.is_gpu or on_device.has_written_to_host:
            raise
        name = launch.name
        warnings.warn(
            f"`{name}` stays on the CPU, because {device} failed: {error}",
            KernelWarning,
            stacklevel=5,
        )
        _pass_over(launch, device)
        return dispatch(launch)
    observe(launch, choice, outcome.seconds)
    return choice, outcome


def choose(launch: Launch, *, is_asked: bool = False) -> Choice:
    for (device, scale), record in list(launch.specialisation.records.items()):
        if record.is_chosen and scale == _scale(launch) and not is_asked:
            return Choice(device, "it has been the fastest")
    cpu, started = registry.device("cpu"), _started_gpu(launch)
    link = calibration.of(started) if started else calibration.SOME_GPU
    measured = _measured(launch, cpu)
    on_cpu = guess_on_cpu(launch) if measured is None else measured
    cost = (
        f"it {'should take' if measured is None else 'takes'} about {duration(on_cpu)} on the CPU"
    )
    if on_cpu < link.latency:
        return Choice(cpu, f"{cost}, less than a trip to a GPU", measured is not None)
    pieces = {leaf: piece_of(launch, leaf) for leaf in launch.specialisation.used}
    copying = link.latency + sum(bytes_moved(pieces)) / link.nbytes
    on_gpu = copying + min(_work(launch) / link.operations, on_cpu / 10)
    if on_cpu < on_gpu * _LEAST_GAIN:
        reason = f"{cost}, and copying its arrays to and from a GPU about {duration(copying)}"
        return Choice(cpu, reason, _record(launch, cpu).runs >= _TRIALS)
    budget = _budget(launch, cpu, on_cpu - on_gpu)
    too_early = Choice(cpu, f"{cost}, which does not yet repay starting a GPU", False, on_gpu)
    if budget < _UNKNOWN_STARTUP and not registry.has_looked_for_gpus():
        return too_early
    gpu = next((each for each in registry.gpus() if _suits(launch, each, pieces)), None)
    if gpu is None:
        return Choice(cpu, f"{cost}, and there is no GPU that can run it")
    if gpu is not started and budget < state_of(gpu).hardware.startup_seconds():
        return too_early
    if measured is None and not budget:
        return Choice(cpu, f"{cost}, which is only a guess, so it is measured first", False)
    return _by_trial(launch, gpu, on_cpu, on_gpu, cost)


def _by_trial(launch: Launch, gpu: Device, on_cpu: float, guess: float, cost: str) -> Choice:
    cpu = registry.device("cpu")
    if _record(launch, gpu).runs < _TRIALS:
        return Choice(gpu, f"{cost}, and should take {duration(guess)} on {gpu} with copies", False)
    on_gpu = _measured(launch, gpu) or 0.0
    if on_gpu == float("inf"):
        return Choice(cpu, f"{cost}, and it failed on {gpu}")
    on_gpu += _PREPARING
    reason = f"{cost}, and {duration(on_gpu)} on {gpu} with copies"
    if on_cpu < _CAUTION * on_gpu and _record(launch, cpu).runs < _TRIALS:
        return Choice(cpu, f"{reason}, which is close enough to measure", False)
    return Choice(gpu if on_gpu < on_cpu else cpu, reason)


def _started_gpu(launch: Launch) -> Device | None:
    """One that has the kernel compiled already."""
    devices = (each for each, _ in (*launch.specialisation.records, *launch.specialisation.loaded))
    started = [each for each in devices if state_of(each).properties.is_gpu]
    return next((each for each in registry.gpus() if each in started), None) if started else None


def _budget(launch: Launch, cpu: Device, gain: float) -> float:
    """The seconds of start-up that a GPU would repay."""
    record = _record(launch, cpu)
    if not record.runs:
        return gain / _CAUTION if launch.variant.is_countable else 0.0
    return max(gain, record.lost_seconds * _HORIZON if record.runs > _TRIALS else 0.0)


def guess_on_cpu(launch: Launch) -> float:
    cpu, arrays = calibration.of(registry.device("cpu")), launch.arguments.arrays
    touched = (
        volume(launch.window(leaf)) * arrays[leaf].dtype.itemsize
        for leaf in launch.specialisation.used
    )
    return max(_work(launch) / cpu.operations, sum(touched) / cpu.nbytes)


def _calibrate(gpu: Device) -> None:
    """Now that a GPU is in use, later choices can go by real rates, in other processes too."""
    calibration.measure(registry.device("cpu"))
    calibration.measure(gpu)


def observe(launch: Launch, choice: Choice, seconds: float) -> None:
    record = launch.specialisation.records.setdefault((choice.device, _scale(launch)), Record())
    record.rates = [*record.rates[-2:], seconds / max(_work(launch), 1)]
    record.runs += 1
    record.is_chosen = (
        choice.is_settled and state_of(choice.device).properties.is_gpu
    )  # the CPU has shortcuts
    if choice.gpu_seconds is not None and record.runs > 1:
        record.lost_seconds += max(seconds - choice.gpu_seconds, 0)


def _pass_over(launch: Launch, device: Device) -> None:
    """The device could not run it after all."""
    launch.specialisation.records[device, _scale(launch)] = Record([float("inf")], _TRIALS)


def _suits(launch: Launch, gpu: Device, pieces: dict[int, Piece]) -> bool:
    sizes = [piece.host.nbytes for piece in pieces.values()]
    fits = (
        sum(sizes) < gpu.memory
        and max(sizes, default=0) <= state_of(gpu).properties.largest_allocation
    )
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
