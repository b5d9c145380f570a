"""Measures the speed of a device once, and keeps it on disk. Until then, rough guesses serve."""

from types import FunctionType
from typing import Any, NamedTuple, cast

import numpy as np

from hetero.backends import cache as disk
from hetero.backends.cores import usable_cores
from hetero.language.ids import global_id
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import submit

_OPERATIONS_PER_LANE, _BYTES_PER_CORE = 2e9, 8e9


class Rates(NamedTuple):
    """A device's speed on NumPy arrays. For a GPU, `nbytes` is thus the speed of copying to it."""

    operations: float  # per second
    nbytes: float  # per second
    latency: float  # the seconds that the smallest launch takes
    is_measured: bool = False


SOME_GPU = Rates(5e12, 12e9, 2e-4)

_known: dict[Device, Rates] = {}


def of(device: Device) -> Rates:
    """The device's stored rates, or a guess if there are none. This never measures."""
    if device not in _known:
        content = disk.look_up(_key(device))
        _known[device] = _from_bytes(content) if content else _guess(device)
    return _known[device]


def measure(device: Device) -> None:
    """Measure the device's rates, unless they are stored already. That takes up to a second."""
    if not of(device).is_measured:
        content = disk.cached(_key(device), lambda: np.array(_measured(device)).tobytes())
        _known[device] = _from_bytes(content)


def _from_bytes(content: bytes) -> Rates:
    operations, nbytes, latency, _ = np.frombuffer(content).tolist()
    return Rates(operations, nbytes, latency, True)


def _key(device: Device) -> str:
    return disk.key("rates as float64", device.backend, device.model, usable_cores())


def _guess(device: Device) -> Rates:
    if state_of(device).properties.is_gpu:
        return SOME_GPU
    cores, lanes = usable_cores(), state_of(device).hardware.compiler.target.lanes
    return Rates(_OPERATIONS_PER_LANE * cores * lanes, _BYTES_PER_CORE * cores, 0)


def _probe(values: Any, rounds: int) -> None:
    x = y = values[global_id()]
    for _ in range(rounds):
        x, y = 0.5 * x + 0.25, 0.75 * y + 0.5
    values[global_id()] = x + y


def _measured(device: Device) -> Rates:
    definition = Definition(cast(FunctionType, _probe), None, "standard", checked=True)

    def timed(count: int, rounds: int) -> tuple[Launch, float]:
        arguments = Arguments(["values", "rounds"], [np.ones(count, np.float32), rounds])
        launch = Launch(definition, (count,), arguments, float64=device.supports_float64)
        return launch, min(submit(launch, device).seconds for _ in range(3))

    latency = timed(64, 0)[1]
    moving, seconds = timed(2**23, 0)
    nbytes = 2 * moving.arguments.arrays[0].nbytes / seconds
    for rounds in (2**8, 2**12, 2**16):  # until the work dwarfs the copies
        computing, seconds = timed(2**18, rounds)
        if seconds > 5e-3:
            break
    return Rates(computing.count * computing.operations / seconds, nbytes, latency, True)
