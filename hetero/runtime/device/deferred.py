"""Results that have been asked for, but not yet computed. Array expressions make them.

Whatever is about to write an array first computes the results that read it. A wait for a device
computes all of its results, so that it also waits for them.
"""

from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any, Protocol

from hetero.language.errors import CompileError


class Deferred(Protocol):
    number: int  # a later result has a higher number
    device: Any

    def computed(self) -> object: ...

    def give_up(self, failure: Exception) -> None: ...

    def reads(self, storages: Collection[Any]) -> bool: ...


# The results that the program can still reach. Each capture has a set of its own.
UNCAPTURED: set[Deferred] = set()


class Taped(set[Deferred]):
    """The results of a tape's block. `on_escape` hears of one that another thread has computed."""

    def __init__(self, on_escape: Callable[[Any], None]) -> None:
        super().__init__()
        self.on_escape = on_escape


def settle(result: Deferred) -> None:
    """Compute a result that nobody has asked for yet. If it cannot be, those who ask will hear."""
    try:
        result.computed()
    except (MemoryError, CompileError) as failure:
        result.give_up(failure)


def finish(pending: set[Deferred], device: object = None, spared: int = 0) -> None:
    """Compute the results on one device or on all, oldest first, but for the `spared` newest."""
    results = sorted(pending.copy(), key=attrgetter("number"))
    for result in results[: len(results) - spared]:
        if device in (None, result.device) and result in pending:
            settle(result)


def before_write(pending: set[Deferred], storages: Collection[Any]) -> None:
    """Call this before any write. The tapes that have recorded the storages hear of it too."""
    compute_readers(pending, storages)
    for storage in storages:
        if (watchers := storage.watchers) and not any([e.before_write(storage) for e in watchers]):  # noqa: C419
            storage.watchers = ()


def compute_readers(pending: set[Deferred], storages: Collection[Any]) -> None:
    for storage in storages if pending else ():
        if storage.is_read_later:
            with storage.state.evaluating:
                for result in pending.copy():
                    if result.reads(storages):
                        settle(result)
            return
