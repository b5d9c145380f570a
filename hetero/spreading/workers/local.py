"""The worker for a device of this process."""

from collections.abc import Callable
from typing import Any

from hetero.backends.cores import usable_cores
from hetero.language.errors import DeviceError
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import check_runnable
from hetero.runtime.streams import stream_state_of
from hetero.spreading.on_device.tile_runs import LocalTileRunner
from hetero.spreading.workers.interface import (
    JobWork,
    TileRunner,
    Worker,
)
from hetero.spreading.workers.tile_copier import borrowed_copier

_MOST_IN_FLIGHT = 8  # each tile's thread can feed a GPU only as fast as one core copies


class LocalWorker(Worker):
    def __init__(self, device: Device) -> None:
        self.device, self.name = device, device.name
        state = state_of(device)
        self.works_in_place = state.hardware.compiler.shares_host_memory
        self.is_local_gpu = state.properties.is_gpu
        on_gpu = max(3, min(_MOST_IN_FLIGHT, usable_cores() // 2))
        self.most_in_flight = on_gpu if self.is_local_gpu else 2
        self.memory = min(device.memory * 3 // 4, state.properties.largest_allocation * 3)

    def open(self, work: JobWork, *, may_lower_precision: bool) -> TileRunner:
        stages = [
            e._replace(launch=self._runnable(e.launch, may_lower_precision)) for e in work.stages
        ]
        return LocalTileRunner(self.device, work._replace(stages=stages))

    def _runnable(self, launch: Launch, may_lower_precision: bool) -> Launch:
        if not self.device.supports_float64:
            if launch.specialisation.uses_float64 and not may_lower_precision:
                raise DeviceError(f"`{launch.name}` uses float64, which {self.device} lacks.")
            launch = launch.without_float64()
        check_runnable(launch, self.device)
        return launch

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.device, *arguments)

    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        with borrowed_copier(self.device) as copier:
            try:
                with copier.stream:
                    result = function(item)
            except BaseException:
                stream_state_of(copier.stream).forget_failures()
                raise
            copier.stream.synchronize()
        return result
