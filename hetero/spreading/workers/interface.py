"""The interface of a worker, which runs tiles and tasks on a local device or a Dask worker's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hetero.compiler.analysis.accesses import Window
from hetero.language.errors import DeviceError
from hetero.lists.reserving import RoomRequest
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.plan import Piece
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.tiling.list_results import TileEntries


class WorkerUnavailableError(DeviceError):
    """A worker has left or paused, for a reason that has nothing to do with its current work.

    It gets no more work. If it comes back, it does so as a new `Worker` object.
    """

    def __init__(self, message: str, *, is_failure: bool = False) -> None:
        super().__init__(message)
        self.is_failure = is_failure  # True if it has died, which the user is warned of


class PipelineStage(NamedTuple):
    """One launch of a pipeline. A *slot* numbers an array alike in all of those."""

    launch: Launch
    slots: dict[int, int]  # by leaf


class JobWork(NamedTuple):
    """What every tile of a job does."""

    stages: Sequence[PipelineStage]
    # For a reduction or a scan, this runs in place of the last stage. It takes the tile of that
    # stage's last array, and `TileTask.carry`, and returns an array on the host.
    finish: Callable[[Any, Any], HostArray] | None = None


class HaloPiece(NamedTuple):
    """A window of one part of a resident array, and where it goes in a tile's buffer."""

    token: str
    address: str  # of the Dask worker that has the part, if one does
    window: Window
    to: Window


class ArrayPart(NamedTuple):
    """What one tile needs of one array. If its piece is not copied, `piece.host` has no memory."""

    piece: Piece
    is_shared: bool = False  # every tile reads the same part, so it is uploaded only once
    is_direct: bool = False  # it can be downloaded in place, since half a download does no harm
    is_private: bool = False  # the piece is dense and the tile's own, so a CPU can work in it
    is_cleared: bool = False  # it starts as zeros
    holes: tuple[tuple[int, int, int], ...] = ()  # each one's axis, the index after it, its length
    held: str = ""  # the token of the part of a resident array in which it lies
    halos: tuple[HaloPiece, ...] = ()  # the pieces of a resident array that it is made of


class TileTask(NamedTuple):
    """All that a worker needs, besides the `JobWork`, to run one tile."""

    box: Box
    parts: dict[int, ArrayPart]  # by slot; any other array is used in place
    requests: tuple[RoomRequest, ...] = ()  # for each list
    earlier: tuple[list[Box], ...] = ()  # the work-items of each stage but the last
    carry: Any = None


HaloSends = dict[tuple[str, str], set[HaloPiece]]  # by the address and name of the worker for them
Scalars = Sequence[dict[str, Any]]  # for each stage, by key


class TilePhase(NamedTuple):
    """One step of a tile, such as its upload. Times are those of `time.perf_counter`."""

    name: str
    start: float
    end: float
    nbytes: int


class TileResult(NamedTuple):
    """What a finished tile returns, besides the arrays that it has written."""

    phases: list[TilePhase]
    entries: tuple[TileEntries, ...] = ()
    finished: Any = None  # the result of `JobWork.finish`


class TileRunner(ABC):
    """Runs the tiles of one launch on one worker, and keeps the buffers that they reuse."""

    @abstractmethod
    def run(self, task: TileTask) -> TileResult:
        """Run one tile, and store what it writes in the host arrays of its parts.

        If this raises, the tile can safely run again on another worker. Several threads call this
        at once.
        """

    @abstractmethod
    def run_resident(self, task: TileTask, scalars: Scalars) -> TileResult:
        """Run a tile on resident arrays, with new values for the launches' numbers."""

    @abstractmethod
    def time_step(self, tasks: Sequence[TileTask], sends: HaloSends) -> Any:
        """Prepare to run tiles again and again. They need nothing from the host.

        Their halos must be whole rows. The result is a `TimeStep`, or a `PackedStep` of one.
        """

    @abstractmethod
    def close(self) -> None:
        """Free the buffers."""


class Worker(ABC):
    name: str
    most_in_flight: int  # the number of tiles that it can usefully work on at once
    memory: int  # the bytes that it may use for tiles
    address = ""  # that of a Dask worker
    works_in_place = False  # True for the local CPU, which uses the host's arrays without copying
    is_local_gpu = False
    shortest_tile = 4e-3  # seconds that a tile should take, to repay the cost of handing it out

    @abstractmethod
    def open(self, work: JobWork, *, may_lower_precision: bool) -> TileRunner:
        """Prepare to run the tiles of a job.

        On a device without float64, a kernel that uses it is refused, unless `may_lower_precision`
        allows it to run in float32.
        """

    @abstractmethod
    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        """Return `function(item)`, called with the device and a stream of its own current.

        The work that the function has queued on that stream is waited for.
        """

    @abstractmethod
    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(device, *arguments)`, called in the process that has the device."""

    def tell(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Like `ask`, but for a brief call whose end and whose errors are of no interest."""
        self.ask(function, *arguments)

    def has_left(self) -> bool:
        """Whether it is a Dask worker that is no longer in its cluster."""
        return False

    def abandon(self) -> None:  # noqa: B027
        """Keep the calls that have not started yet from starting, since nobody needs them."""

    def successor(self) -> "Worker":
        """Return this worker, or a new one for the same device if this one became unavailable."""
        return self
