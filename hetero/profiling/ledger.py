"""The totals of a profile, and the start of its timeline, in little memory."""

import threading
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

KERNEL, COPY, COMPILE = "kernel", "copy", "compile"
MOST_SPANS = 200_000


class Topic(NamedTuple):
    """What some time was spent on."""

    category: str
    name: str
    device: str  # empty for a compile


@dataclass(eq=False, slots=True)
class Account:
    topic: Topic
    calls: int = 0
    seconds: float = 0.0
    nbytes: float = 0.0


class Track:
    """The spans of one stream. `offset` turns its device's times into those of `perf_counter`."""

    def __init__(self, device: str, offset: float = 0.0) -> None:
        self.device, self.offset = device, offset
        self.topics: list[Topic] = []
        self.starts, self.lengths = array("d"), array("d")

    def spans(self, origin: float) -> Iterator[tuple[Topic, float, float]]:
        """Each span's topic, its start in seconds since `origin`, and its length."""
        for topic, start, length in zip(self.topics, self.starts, self.lengths, strict=False):
            yield topic, max(start + self.offset - origin, 0.0), length


class Charge(NamedTuple):
    """What one span adds to an account, besides its time."""

    account: Account
    calls: int
    nbytes: float


class Ledger:
    def __init__(self) -> None:
        self.accounts: dict[Topic, Account] = {}
        self.tracks: dict[object, Track] = {}
        self.spans = 0  # of which only the first `MOST_SPANS` are kept
        self.lock = threading.RLock()  # for changes to the accounts and the tracks

    def account(self, topic: Topic) -> Account:
        return self.accounts.get(topic) or self.accounts.setdefault(topic, Account(topic))

    def enter(self, track: Track, charge: Charge, start: float, seconds: float) -> None:
        account, calls, nbytes = charge
        account.calls += calls
        account.seconds += seconds
        account.nbytes += nbytes
        self.spans += 1
        if self.spans <= MOST_SPANS:
            track.topics.append(account.topic)
            track.starts.append(start)
            track.lengths.append(seconds)

    def absorb(self, inner: "Ledger") -> None:
        """Add all that a profile inside this one has seen."""
        for topic, theirs in inner.accounts.items():
            ours = self.account(topic)
            ours.calls += theirs.calls
            ours.seconds += theirs.seconds
            ours.nbytes += theirs.nbytes
        room = MOST_SPANS - self.spans
        for key, track in inner.tracks.items():
            joined = self.tracks.setdefault((key, "inner"), Track(track.device))
            count = max(min(room, len(track.topics)), 0)
            joined.topics += track.topics[:count]
            joined.starts.extend(each + track.offset for each in track.starts[:count])
            joined.lengths += track.lengths[:count]
            room -= count
        self.spans += inner.spans
