"""What runs tiles and tasks: the interface that local devices and Dask's share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from hetero.language.errors import DeviceError
from hetero.lists.reserving import RoomRequest
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.plan import Piece
from hetero.spreading.tiling.list_results import Yield


class AbsenceError(DeviceError):
    """A worker has left, or takes no work for now, and the work at hand is not to blame.

    It gets no more work. If it comes back, it does so as another `Worker`.
    """

    def __init__(self, message: str, *, is_failure: bool = False) -> None:
        super().__init__(message)
        self.is_failure = is_failure  # it has died, which the user should be told


class Part(NamedTuple):
    """What one tile needs of one array."""

    piece: Piece
    is_shared: bool  # every tile reads it
    is_direct: bool  # a download that fails halfway does no harm to it


class Task(NamedTuple):
    box: Box
    parts: dict[int, Part]  # by leaf; any other array is used in place
    requests: tuple[RoomRequest, ...] = ()  # for each list


class Phase(NamedTuple):
    name: str
    start: float
    end: float
    nbytes: int


class Result(NamedTuple):
    phases: list[Phase]
    yields: tuple[Yield, ...] = ()


class Stint(ABC):
    """A worker's state for one launch."""

    @abstractmethod
    def run(self, task: Task) -> Result:
        """The parts' hosts get what is written: all of it, or if this raises, nothing that matters.

        Several threads call this at once.
        """

    @abstractmethod
    def close(self) -> None: ...


class Worker(ABC):
    name: str
    lanes: int  # tiles that it likes to have in flight
    memory: int  # that it may use for them
    works_in_place = is_local_gpu = False
    shortest_tile = 4e-3  # seconds, beside which handing one out costs little

    @abstractmethod
    def open(self, launch: Launch, *, may_lower_precision: bool) -> Stint: ...

    @abstractmethod
    def call(self, function: Callable[[Any], Any], item: Any) -> Any:
        """With its device current, and a stream of its own, which is waited for."""

    def abandon(self) -> None:  # noqa: B027
        """Nobody needs the calls in flight any more, so those that have not started never do."""

    def successor(self) -> "Worker":
        """Itself, or after an `AbsenceError` a new worker for the same device."""
        return self
