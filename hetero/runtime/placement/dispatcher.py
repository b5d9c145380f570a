"""Chooses the device for a launch on host arrays, when the user has named none.

It predicts each device's time from the launch's bytes and operations, until it has measured one.
A kernel starts on the CPU, which needs no start-up and no copies. The exception is a kernel whose
work can be counted exactly, and is so large that a single launch is worth starting a GPU for.
Any other kernel is tried on a GPU once it has lost enough time by staying on the CPU.
"""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

from hetero.compiler.analysis.accesses import volume
from hetero.language.errors import DeviceError, KernelWarning
from hetero.runtime import registry
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import Piece, bytes_moved, piece_of
from hetero.runtime.launch.submit import Outcome, obstacle, submit
from hetero.runtime.placement import calibration
from hetero.runtime.support.display import duration

_UNKNOWN_STARTUP = 2.0  # seconds, for a GPU's driver and a first kernel's compiling
_PREPARING = 2e-4  # seconds of Python that a launch with copies takes, besides what is measured
_LEAST_GAIN = 1.15
_CAUTION = 3  # a predicted time may be too long by this factor
_HORIZON = 20  # a loop is expected to go on for this many times as long as it has run
_TRIALS = 2  # runs to time on a device, since the first also pays for page faults and buffers


class Choice(NamedTuple):
    device: Device
    reason: str
    is_settled: bool = True  # more launches like this one would not change it
    gpu_seconds: float | None = None  # what a GPU is expected to take, where that was worked out


@dataclass
class Timings:
    """The measured times of a kernel on one device, for launches with a similar amount of work."""

    rates: list[float] = field(default_factory=list)  # seconds per operation, oldest first
    runs: int = 0
    lost_seconds: float = 0.0  # the time that a GPU would have saved so far
    is_chosen: bool = False  # later launches go to this device without a new comparison


def dispatch(launch: Launch) -> tuple[Choice, Outcome]:
    """Choose a device, run the launch there, and remember how long it took."""
    choice = choose(launch)
    device = choice.device
    # A device without float64 is only chosen if the kernel computes none, but it may still be
    # passed Python floats.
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
    """Choose between the CPU and a GPU by timing the kernel on both."""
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
    """A GPU for which the kernel is compiled already, if there is one."""
    devices = (each for each, _ in (*launch.specialisation.records, *launch.specialisation.loaded))
    started = [each for each in devices if state_of(each).properties.is_gpu]
    return next((each for each in registry.gpus() if each in started), None) if started else None


def _budget(launch: Launch, cpu: Device, gain: float) -> float:
    """How many seconds starting a GPU may take and still be worth it."""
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
    """Measure the CPU and a GPU that is now in use, so that later choices can use real rates."""
    calibration.measure(registry.device("cpu"))
    calibration.measure(gpu)


def observe(launch: Launch, choice: Choice, seconds: float) -> None:
    if scope.debugger:  # its checks would make the device seem slow ever after
        return
    record = launch.specialisation.records.setdefault((choice.device, _scale(launch)), Timings())
    record.rates = [*record.rates[-2:], seconds / max(_work(launch), 1)]
    record.runs += 1
    # The CPU needs no such flag, since a launch stub repeats its launches without asking here.
    record.is_chosen = choice.is_settled and state_of(choice.device).properties.is_gpu
    if choice.gpu_seconds is not None and record.runs > 1:
        record.lost_seconds += max(seconds - choice.gpu_seconds, 0)


def _pass_over(launch: Launch, device: Device) -> None:
    """Remember that the device failed to run the launch, so that it is not chosen again."""
    launch.specialisation.records[device, _scale(launch)] = Timings([float("inf")], _TRIALS)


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


def _record(launch: Launch, device: Device) -> Timings:
    record: Timings = launch.specialisation.records.get((device, _scale(launch))) or Timings()
    return record


def _measured(launch: Launch, device: Device) -> float | None:
    rates = _record(launch, device).rates
    return min(rates) * _work(launch) if rates else None
