"""The interface of a worker, which runs tiles and tasks on a local device or a Dask worker's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from hetero.language.errors import DeviceError
from hetero.lists.reserving import RoomRequest
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.plan import Piece
from hetero.spreading.tiling.list_results import TileEntries


class WorkerUnavailableError(DeviceError):
    """A worker has left or paused, for a reason that has nothing to do with its current work.

    It gets no more work. If it comes back, it does so as a new `Worker` object.
    """

    def __init__(self, message: str, *, is_failure: bool = False) -> None:
        super().__init__(message)
        self.is_failure = is_failure  # True if it has died, which the user is warned of


class ArrayPart(NamedTuple):
    """What one tile needs of one array."""

    piece: Piece
    is_shared: bool  # every tile reads the same part, so it is uploaded only once
    is_direct: bool  # it can be downloaded in place, since a half-done download would do no harm


class TileTask(NamedTuple):
    """All that a worker needs, besides the launch, to run one tile."""

    box: Box
    parts: dict[int, ArrayPart]  # by leaf; any other array is used in place
    requests: tuple[RoomRequest, ...] = ()  # for each list


class TilePhase(NamedTuple):
    """The upload, compute or download of one tile. Times are those of `time.perf_counter`."""

    name: str
    start: float
    end: float
    nbytes: int


class TileResult(NamedTuple):
    """What a finished tile returns, besides the arrays that it has written."""

    phases: list[TilePhase]
    entries: tuple[TileEntries, ...] = ()


class TileRunner(ABC):
    """Runs the tiles of one launch on one worker, and keeps the buffers that they reuse."""

    @abstractmethod
    def run(self, task: TileTask) -> TileResult:
        """Run one tile, and store what it writes in the host arrays of its parts.

        If this raises, the tile can safely run again on another worker. Several threads call this
        at once.
        """

    @abstractmethod
    def close(self) -> None:
        """Free the buffers."""


class Worker(ABC):
    name: str
    most_in_flight: int  # the number of tiles that it can usefully work on at once
    memory: int  # the bytes that it may use for tiles
    works_in_place = False  # True for the local CPU, which uses the host's arrays without copying
    is_local_gpu = False
    shortest_tile = 4e-3  # seconds that a tile should take, to repay the cost of handing it out

    @abstractmethod
    def open(self, launch: Launch, *, may_lower_precision: bool) -> TileRunner:
        """Prepare to run the tiles of a launch.

        On a device without float64, a kernel that uses it is refused, unless `may_lower_precision`
        allows it to run in float32.
        """

    @abstractmethod
    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        """Return `function(item)`, called with the device and a stream of its own current.

        The work that the function has queued on that stream is waited for.
        """

    def abandon(self) -> None:  # noqa: B027
        """Keep the calls that have not started yet from starting, since nobody needs them."""

    def successor(self) -> "Worker":
        """Return this worker, or a new one for the same device if this one became unavailable."""
        return self
