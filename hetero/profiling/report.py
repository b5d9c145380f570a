"""`ht.profile`, and the report that it gives."""

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetero.language.errors import DeviceError, Error
from hetero.profiling import speeds, views
from hetero.profiling.ledger import COMPILE, COPY, KERNEL, Account, Ledger
from hetero.profiling.notes import notes_on
from hetero.profiling.profiler import Profiler
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import scope
from hetero.runtime.support.display import duration, size


@dataclass(frozen=True)
class ProfileRow:
    """The totals of one kernel, of one kind of copy, or of one kernel's compiles."""

    name: str
    calls: int
    seconds: float
    nbytes: int  # for a kernel, an estimate of what all the calls have read and written


class Profile:
    """The times of the kernels, copies and compiles inside `with ht.profile() as report:`."""

    def __init__(self) -> None:
        self._profiler = Profiler()
        self._start: float | None = None
        self._end: float | None = None

    def __enter__(self) -> "Profile":
        if self._start is not None:
            raise Error("a profile is taken once. Make another with ht.profile().")
        _finish_earlier_work()
        self._outer: Profiler | None = scope.profiler
        self._start = time.perf_counter()
        scope.enter_watched(profiler=self._profiler)
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None:
                _finish_earlier_work()
        finally:
            scope.leave()
            self._profiler.close()
            self._end = time.perf_counter()
        if kind is None:
            self._complete()
        elif issubclass(kind, Exception):  # after Ctrl-C, the work may be endless
            with suppress(DeviceError):
                self._complete()

    def _complete(self) -> None:
        self._profiler.wait()
        self._end = time.perf_counter()
        if self._outer:
            self._outer.absorb(self._profiler)

    @property
    def rows(self) -> list[ProfileRow]:
        """A row for each kernel, with the most time first."""
        return [_row(each) for each in self._grouped(KERNEL)]

    @property
    def copies(self) -> list[ProfileRow]:
        """A row for each kind of copy, with the most time first."""
        return [_row(each) for each in self._grouped(COPY)]

    @property
    def compiles(self) -> list[ProfileRow]:
        """A row for each kernel that was compiled or came from the disk cache."""
        return [_row(each) for each in self._grouped(COMPILE)]

    @property
    def notes(self) -> list[str]:
        """The hidden costs that were found, each with its cure."""
        self._ledger()
        return list(notes_on(self._profiler))

    def plot(self, axes: Any = None) -> Any:
        """Draw the timeline with matplotlib, and return the axes."""
        return views.plot(self._ledger(), self._start or 0.0, axes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline as a Chrome trace, which Perfetto opens."""
        events = views.trace_events(self._ledger(), self._start or 0.0)
        with Path(path).open("w", encoding="utf-8") as file:
            file.write('{"traceEvents": [')
            for number, event in enumerate(events):  # one by one, since there may be very many
                file.write(f"{',' if number else ''}\n{json.dumps(event)}")
            file.write("\n]}\n")

    def __repr__(self) -> str:
        return self._unfinished() or views.as_text(*self._contents())

    def _repr_html_(self) -> str | None:
        return None if self._unfinished() else views.as_html(*self._contents())

    def __reduce__(self) -> str:
        raise TypeError("a profile cannot be copied or pickled. Keep its rows, or save() it.")

    def _unfinished(self) -> str | None:
        """Showing it inside its own block would measure the devices, and so spoil it."""
        if self._end is not None:
            return None
        return f"<hetero profile, {'not started' if self._start is None else 'still running'}>"

    def _ledger(self) -> Ledger:
        if self._start is None:
            raise Error("nothing was profiled. Write `with ht.profile() as report:`.")
        self._profiler.read()
        return self._profiler.ledger

    def _grouped(self, category: str) -> list[list[Account]]:
        """The accounts of each name, one for each device."""
        groups = defaultdict(list)
        for topic, account in list(self._ledger().accounts.items()):
            if topic.category == category and (account.calls or account.seconds):
                groups[topic.name].append(account)
        return sorted(groups.values(), key=lambda some: -sum(each.seconds for each in some))

    def _contents(self) -> tuple[str, list[views.Table], list[str]]:
        kernels, copies, compiles = map(self._grouped, (KERNEL, COPY, COMPILE))
        headings = ("device", "calls", "time", "each", "bytes/s")
        tables: list[views.Table] = [
            [
                ("kernel", *headings, "of device's"),
                *((*_cells(each), self._share(each)) for each in kernels),
            ],
            [("copy", *headings), *map(_cells, copies)],
            [("compile", "", *headings[1:3]), *(_cells(each)[:4] for each in compiles)],
        ]
        in_kernels, in_copies, compiling = (
            duration(sum(_row(each).seconds for each in groups))
            for groups in (kernels, copies, compiles)
        )
        title = (
            f"Profile of {duration((self._end or 0.0) - (self._start or 0.0))}: kernels "
            f"{in_kernels}, copies {in_copies}, compiles {compiling}"
        )
        return title, [each for each in tables if len(each) > 1], self.notes

    def _share(self, accounts: list[Account]) -> str:
        """A kernel's bytes, as a share of what its devices could have moved in the same time."""
        possible = 0.0
        for each in accounts:
            if not (rate := speeds.bandwidth(self._profiler.devices[each.topic.device])):
                return ""
            possible += rate * each.seconds
        return f"{_row(accounts).nbytes / possible:.0%}" if possible else ""


def profile() -> Profile:
    """`with ht.profile() as report:` times this thread's kernels, copies and compiles.

    Print the report after the block for a table, with the slowest kernel first.
    """
    return Profile()


def _finish_earlier_work() -> None:
    """Work that has been put off belongs to the side of the `with` on which it was written."""
    if not scope.is_capturing:
        deferred.finish(scope.pending)


def _row(accounts: list[Account]) -> ProfileRow:
    return ProfileRow(
        accounts[0].topic.name,
        sum(each.calls for each in accounts),
        sum(each.seconds for each in accounts),
        round(sum(each.nbytes for each in accounts)),
    )


def _cells(accounts: list[Account]) -> tuple[str, ...]:
    row, devices = _row(accounts), ", ".join(sorted(each.topic.device for each in accounts))
    rate = f"{size(row.nbytes / row.seconds)}/s" if row.seconds and row.nbytes else ""
    each_call = duration(row.seconds / max(row.calls, 1))
    return row.name, devices, f"{row.calls:,}", duration(row.seconds), each_call, rate
