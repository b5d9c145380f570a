"""Measures what a device can do, to compare kernels with. The results are kept on disk."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hetero.arrays.creation import full
from hetero.backends import cache as disk
from hetero.backends.cores import usable_cores
from hetero.language.errors import DeviceError
from hetero.language.ids import global_id
from hetero.profiling.ledger import KERNEL
from hetero.profiling.profiler import Profiler
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.kernel import kernel

_STREAMED_BYTES = 2**28  # in each of two arrays, which must be far larger than the caches
_CHAINS, _ROUNDS = 2**20, 512
_TRIES = 5


@kernel
def _stream(to: Any, source: Any) -> None:
    to[global_id()] = source[global_id()]


@kernel
def _multiply_and_add(values: Any, rounds: int) -> None:
    x = y = values[global_id()]
    for _ in range(rounds):
        x, y = 0.5 * x + 0.25, 0.75 * y + 0.5
    values[global_id()] = x + y


def bandwidth(device: Device) -> float | None:
    """The bytes that a plain copy reads and writes in a second, or None if it cannot be run."""
    return _measure(_bandwidth, device)


def float64_slowdown(device: Device) -> float | None:
    """How many times as long arithmetic takes in float64 as in float32."""
    return _measure(_float64_slowdown, device)


def _measure(measure: Callable[[Device], float], device: Device) -> float | None:
    try:
        return _stored(measure, device)
    except (MemoryError, DeviceError):  # the report is still worth showing
        return None


@cache
def _stored(measure: Callable[[Device], float], device: Device) -> float:
    def measured() -> bytes:
        scope.leave_capture_for_now()
        scope.enter(device)
        scope.enter_watched(debugger=None, profiler=None)
        try:
            return struct.pack("d", measure(device))
        finally:
            for _ in range(3):
                scope.leave()

    key = disk.key(measure.__name__, device.backend, device.model, usable_cores())
    return float(struct.unpack("d", disk.cached(key, measured))[0])


def _bandwidth(device: Device) -> float:
    largest = state_of(device).properties.largest_allocation
    count = min(_STREAMED_BYTES, device.memory // 16, largest) // 4
    to, source = (full(count, 1, np.float32) for _ in range(2))
    return 2 * source.nbytes / _best_seconds(lambda: _stream[count](to, source))


def _float64_slowdown(device: Device) -> float:
    def seconds(dtype: type) -> float:
        values = full(_CHAINS, 1, dtype)
        return _best_seconds(lambda: _multiply_and_add[_CHAINS](values, _ROUNDS))

    return seconds(np.float64) / seconds(np.float32)


def _best_seconds(launch: Callable[[], None]) -> float:
    scope.enter_watched(profiler=(profiler := Profiler()))
    try:
        for _ in range(_TRIES):
            launch()
    finally:
        scope.leave()
    profiler.read()
    spans = (each for track in profiler.ledger.tracks.values() for each in track.spans(0))
    return max(min(length for topic, _, length in spans if topic.category == KERNEL), 1e-9)
