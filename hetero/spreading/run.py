"""`ht.spread`, which cuts each launch inside its `with` into tiles for several devices."""

import time
from typing import Any

from numpy.typing import DTypeLike

from hetero.arrays import transfers
from hetero.backends.interface import Shape
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.runtime.arguments import stand_ins
from hetero.runtime.device.devices import scope
from hetero.runtime.dtypes import check_size, element_type, shape_of
from hetero.runtime.kernel import ShapeLike
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.memory.storage import Region
from hetero.runtime.support import display, sizes
from hetero.spreading import report
from hetero.spreading.arrays.resident import Resident
from hetero.spreading.arrays.temporary import Temporary
from hetero.spreading.progress import check_progress
from hetero.spreading.report import Span
from hetero.spreading.scheduling.worker_sets import WorkerSet
from hetero.spreading.spreader import Spreader


class Run:
    """What `with ht.spread() as run` gives. It makes arrays, and reports on all the launches."""

    def __init__(
        self, devices: Any, tile: Shape | None, memory: int | None, progress: bool | None
    ) -> None:
        self._spreader = Spreader(WorkerSet(devices), tile, memory, progress)
        self._depth = 0

    @property
    def tiles(self) -> dict[str, int]:
        """How many tiles each device has done, by its name."""
        self._spreader.backlog.settle()
        return self._spreader.tally.tiles

    @property
    def timeline(self) -> list[Span]:
        """The phases of each tile, such as its upload and its computing."""
        self._spreader.backlog.settle()
        return self._spreader.tally.timeline

    def __enter__(self) -> "Run":
        refuse_in_capture("ht.spread", "A graph runs on one device, on arrays that are there.")
        if not self.timeline:
            self._spreader.tally.start = time.perf_counter()
        if not self._depth and isinstance(outer := scope.interceptor, Spreader):
            self._spreader.deferrals.outer = outer.deferrals
        scope.enter_interceptor(self._spreader)
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()
        self._depth -= 1
        if not self._depth:
            self._spreader.close()

    def temporary(self, shape: ShapeLike, dtype: DTypeLike) -> Temporary:
        """An array that never exists whole. Its kernels run in the tiles of those that read it."""
        self._check_open("temporary")
        lengths, wanted = shape_of(shape, "shape"), element_type(dtype, "dtype")
        check_size(lengths, wanted.itemsize)
        return self._spreader.deferrals.new(lengths, wanted)

    def array(self, host: Any) -> Resident:
        """A copy that lives in parts on the devices. Launches on it move only their halos."""
        self._check_open("array")
        if stand_ins.needs_spread(host) and not isinstance(host, stand_ins.SpreadArray):
            host = self._spreader.stand_in(host, "host")
        source = transfers.as_source(host, None, "host")
        return self._spreader.resident(
            copying.to_host(source) if isinstance(source, Region) else source
        )

    def _check_open(self, name: str) -> None:
        if not self._depth:
            raise Error(f"run.{name} works only inside the block of `with ht.spread() as run:`.")

    def plot(self, axes: Any = None) -> Any:
        """Draw the timeline, on new matplotlib axes unless some are given, and return them."""
        return report.plot(self.tiles, self.timeline, axes)

    def __repr__(self) -> str:
        title, rows = report.summary(self.tiles, self.timeline)
        return "\n".join([title, *(f"  {name}: {text}" for name, text in rows.items())])

    def _repr_html_(self) -> str:
        return display.table(*report.summary(self.tiles, self.timeline))


def spread(
    devices: Any = None,
    *,
    tile: ShapeLike | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
) -> Run:
    """`with ht.spread() as run:` cuts each launch into tiles, for several devices.

    `devices` is a list of devices or a `dask.distributed.Client`. By default, each physical device
    is used once. `tile` is the number of work-items on each axis of a tile. By default it is chosen
    from the devices' memory and speed. `memory` caps the bytes used on each device, and may be
    text such as "1GB". `progress` shows a bar. By default there is one on long runs in a terminal
    or a notebook.
    """
    check_progress(progress)
    return Run(devices, checked_tile(tile), sizes.memory_limit(memory), progress)


def checked_tile(tile: ShapeLike | None) -> Shape | None:
    sides = None if tile is None else shape_of(tile, "tile")
    if sides and 0 in sides:
        raise ValueError(f"tile is {tile!r}, but every side must be at least 1.")
    return sides
