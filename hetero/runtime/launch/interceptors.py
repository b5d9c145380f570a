"""Lets `ht.capture` and `ht.spread` take over the launches and copies inside their `with`."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from hetero.backends.interface import Bytes, Copy, Memory, Shape
from hetero.language.errors import Error
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.timing import queue_copy
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.memory.storage import Region, Storage


class Transfer(NamedTuple):
    """A copy of bytes within one device, or between it and the host."""

    to: Storage | Bytes
    to_offset: int
    source: Storage | Bytes
    offset: int
    nbytes: int

    @property
    def device(self) -> Device:
        return (*self.writes, *self.reads)[0].device

    @property
    def reads(self) -> tuple[Storage, ...]:
        return (self.source,) if isinstance(self.source, Storage) else ()

    @property
    def writes(self) -> tuple[Storage, ...]:
        return (self.to,) if isinstance(self.to, Storage) else ()

    def as_copy(self) -> Copy:
        to, to_offset, source, offset, nbytes = self
        return Copy(_memory_of(to), to_offset, _memory_of(source), offset, nbytes)

    def queue(self) -> None:
        """Queue the copy on the current stream, or record it if a graph is being captured."""
        reads, writes = self.reads, self.writes
        if writes and scope.tape and not scope.is_capturing:
            scope.tape.transfer(self)
            return
        deferred.before_write(scope.pending, writes)
        if scope.is_capturing:
            scope.interceptor.transfer(self)
            return
        device = (writes or reads)[0].device
        with (stream := state_of(device).stream).using(reads, writes) as queue:
            if scope.profiler:
                scope.profiler.note_transfer(self)
                queue_copy(device, stream, self.as_copy())
            else:
                queue.copy(self.as_copy())


def _memory_of(side: Storage | Bytes) -> Memory | Bytes:
    return side.memory if isinstance(side, Storage) else side


class Interceptor(ABC):
    @abstractmethod
    def launch(self, definition: Definition, shape: Shape, arguments: Arguments) -> None: ...

    def repeat(self, definition: Definition, shape: Shape, values: tuple[object, ...]) -> bool:
        """Do a launch by a stub of its own if it has one that suits, and return whether it has."""
        return False

    def spreads(self, x: object, out: object) -> bool:
        """Whether it takes over a reduction or a scan too, with its `reduce` or `scan`."""
        return False


def refuse_in_capture(what: str, cure: str) -> None:
    if scope.is_capturing:
        raise Error(f"{what} cannot be captured: inside ht.capture nothing runs. {cure}")


def refuse_in_tape(what: str, array: Region) -> None:
    """Refuse something that would make a constant of floats, although the user has not said so."""
    fields = array.fields if array.dtype.names else (array,)
    if scope.tape and any(each.dtype.kind not in "biu" for each in fields):
        raise Error(
            f"inside ht.tape, {what} would lose the gradient. If it is meant as a constant, call "
            ".numpy(), .item() or float(). Else use hetero.numpy, and arithmetic on ht.Arrays."
        )
