"""Lets `ht.capture` and `ht.spread` take over the launches and copies inside their `with`."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from hetero.backends.interface import Bytes, Copy, Shape
from hetero.language.errors import Error
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.memory.storage import Storage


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
        to, source = (
            each.memory if isinstance(each, Storage) else each for each in (self.to, self.source)
        )
        return Copy(to, self.to_offset, source, self.offset, self.nbytes)

    def queue(self) -> None:
        """Queue the copy on the current stream, or record it if a graph is being captured."""
        if scope.is_capturing:
            scope.interceptor.transfer(self)
            return
        with state_of(self.device).stream.using(self.reads, self.writes) as queue:
            queue.copy(self.as_copy())


class Interceptor(ABC):
    @abstractmethod
    def launch(self, definition: Definition, shape: Shape, arguments: Arguments) -> None: ...


def refuse_in_capture(what: str, cure: str) -> None:
    if scope.is_capturing:
        raise Error(f"{what} cannot be captured: inside ht.capture nothing runs. {cure}")
