"""Results that have been asked for, but not yet computed. Array expressions make them.

Whatever is about to write an array first computes the results that read it. A wait for a device
computes all of its results, so that it also waits for them.
"""

from collections.abc import Collection
from operator import attrgetter
from typing import Any, Protocol


class Deferred(Protocol):
    number: int  # a later result has a higher number
    device: Any

    def computed(self) -> object: ...

    def reads(self, storages: Collection[Any]) -> bool: ...


# The results that the program can still reach. Each capture has a set of its own.
UNCAPTURED: set[Deferred] = set()


def finish(pending: set[Deferred], device: object = None, spared: int = 0) -> None:
    """Compute the results on one device or on all, oldest first, but for the `spared` newest."""
    results = sorted(pending.copy(), key=attrgetter("number"))
    for result in results[: len(results) - spared]:
        if device in (None, result.device) and result in pending:
            result.computed()


def before_write(pending: set[Deferred], storages: Collection[Any]) -> None:
    if pending and (read := [each for each in storages if each.is_read_later]):
        with read[0].state.evaluating:
            for result in pending.copy():
                if result.reads(read):
                    result.computed()
