"""Lets tiles share the chunks of a stored array, so that each is decoded and encoded once.

A tile's halo lies in its neighbours' chunks, which `ChunkReader` keeps for them. A tile may also
write only a part of a chunk, which `ChunkWriter` keeps until the rest has come.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Window, as_index, volume
from hetero.language.errors import Error
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.arrays.sources import windows_in
from hetero.spreading.arrays.stored import StoredField, text_of
from hetero.spreading.tiling import areas
from hetero.spreading.workers.threads import check_interrupt

_MOST_LISTED = 24  # windows in a message


class ChunkReader:
    """Reads whole blocks of chunks, and keeps the `most` that were used last."""

    def __init__(self, source: StoredField, block: Shape, most: int) -> None:
        self._source, self._block, self._most = source, block, most
        self._kept: dict[Window, Future[HostArray]] = {}  # the one that was used last comes last
        self._lock = threading.Lock()

    def read_into(self, out: HostArray, window: Window) -> None:
        parts = {self._block_round(each): each for each in windows_in(window, self._block)}
        with self._lock:
            missing = [each for each in parts if each not in self._kept]
            self._kept |= {each: Future() for each in missing}
            blocks = {each: self._kept.pop(each) for each in parts}
            self._kept |= blocks
            for _ in range(len(self._kept) - self._most):
                del self._kept[next(iter(self._kept))]
        try:
            self._fetch(missing, blocks)
        except BaseException as error:
            for each in (each for each in missing if not blocks[each].done()):
                blocks[each].set_exception(error)  # other tiles may be waiting for it
            raise
        for block, part in parts.items():
            values = blocks.pop(block).result()[as_index(areas.within(block, part))]
            out[as_index(areas.within(window, part))] = values

    def forget(self) -> None:
        self._kept = {}

    def _block_round(self, part: Window) -> Window:
        whole = areas.whole_window(self._source.shape)
        return areas.intersection(areas.rounded_out(part, self._block), whole)

    def _fetch(self, missing: list[Window], blocks: "dict[Window, Future[HostArray]]") -> None:
        """Neighbours on the last axis come in one call, so a store can decode them at once."""
        for run in _runs(missing):
            whole = (*run[0][:-1], (run[0][-1][0], run[-1][-1][1]))
            values = self._source.read(whole)
            for each in run:
                blocks[each].set_result(values[as_index(areas.within(whole, each))])


def _runs(windows: list[Window]) -> list[list[Window]]:
    runs: list[list[Window]] = []
    for window in windows:
        if runs and (last := runs[-1][-1])[:-1] == window[:-1] and last[-1][1] == window[-1][0]:
            runs[-1].append(window)
        else:
            runs.append([window])
    return runs


class StoreWriteError(Error, OSError):
    """A write to a stored array has failed. It has the `errno` of its cause, if that has one."""

    def __str__(self) -> str:
        return str(self.args[0])


class ChunkWriter:
    """Writes the windows of one launch, which do not overlap and all lie in `whole`.

    Parts of chunks wait in up to `nbytes`. `close` writes those that are left, or drops them if
    there was an error. That error is then told which part of the array is done.
    """

    def __init__(self, target: StoredField, name: str, whole: Window, nbytes: int) -> None:
        self._target, self._name, self._whole, self._room = target, name, whole, nbytes
        self._waiting: dict[Window, list[tuple[Window, HostArray]]] = {}  # by chunk, oldest first
        self._lacking: dict[Window, int] = {}  # the elements of each chunk that are yet to come
        self._done: list[Window] = []
        self._failed: dict[BaseException, Window] = {}
        self._writes, self._is_closed, self._is_merged = 0, False, False
        self._changed = threading.Condition()

    def write(self, window: Window, values: HostArray) -> None:
        if not (sides := self._target.written_chunks):
            self._write(window, values)
            return
        for part in product(*map(_cut_at_chunks, window, sides, self._whole)):
            own = values[as_index(areas.within(window, part))]
            if self._chunks_round(part, sides) == part:
                self._write(part, own)
                continue
            for each in windows_in(part, sides):
                piece = own[as_index(areas.within(part, each))].copy()
                for ready in self._add(self._chunks_round(each, sides), each, piece):
                    self._write_chunk(*ready)

    def update(self, window: Window, change: Callable[[HostArray], object]) -> None:
        """Merge a tile's results with what is there. Such windows may overlap."""
        self._is_merged = True
        with self._writing(window):
            self._target.update(window, change)

    def _chunks_round(self, part: Window, sides: Shape) -> Window:
        return areas.intersection(areas.rounded_out(part, sides), self._whole)

    def _add(self, chunk: Window, part: Window, values: HostArray) -> list[Any]:
        """Keep a part. Return the chunks that are now complete, or for which there is no room."""
        with self._changed:
            self._waiting.setdefault(chunk, []).append((part, values))
            self._lacking[chunk] = self._lacking.get(chunk, volume(chunk)) - values.size
            self._room -= values.nbytes
            ready = []
            if not self._lacking[chunk]:
                del self._lacking[chunk]
                ready.append(self._take(chunk))
            while self._room < 0:
                ready.append(self._take(next(iter(self._waiting))))
            return ready

    def _take(self, chunk: Window) -> tuple[Window, list[tuple[Window, HostArray]]]:
        parts = self._waiting.pop(chunk)
        self._room += sum(values.nbytes for _, values in parts)
        return chunk, parts

    def _write_chunk(self, chunk: Window, parts: list[tuple[Window, HostArray]]) -> None:
        def fill(whole: HostArray) -> None:
            for part, values in parts:
                whole[as_index(areas.within(chunk, part))] = values

        with self._writing(*(part for part, _ in parts)):
            if sum(values.size for _, values in parts) < volume(chunk):
                self._target.update(chunk, fill)
                return
            fill(whole := np.empty(areas.shape_of_window(chunk), parts[0][1].dtype))
            self._target.write(chunk, whole)

    def _write(self, window: Window, values: HostArray) -> None:
        with self._writing(window):
            self._target.write(window, values)

    @contextmanager
    def _writing(self, *windows: Window) -> Iterator[None]:
        with self._changed:
            check_interrupt()
            if self._is_closed:
                raise KeyboardInterrupt  # the launch has ended without waiting for this tile
            self._writes += 1
        try:
            yield
            self._done += windows
        except Exception as error:
            self._failed[error] = areas.hull(areas.area_of([*windows], len(self._whole)))
            raise
        finally:
            with self._changed:
                self._writes -= 1
                self._changed.notify_all()

    def close(self, error: BaseException | None) -> None:
        if error:
            self._close_after(error)
            return
        try:
            for chunk in list(self._waiting):
                self._write_chunk(*self._take(chunk))
        except BaseException as late:
            self._close_after(late)
            raise

    def _close_after(self, error: BaseException) -> None:
        """Wait for the writes under way, since Python may exit next and leave them half done."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._writes)
        if error not in self._failed:
            error.add_note(self._state())
            return
        cause = f"{type(error).__name__}: {error}"
        failure = StoreWriteError(f"writing {self._name} failed with {cause}. {self._state()}")
        failure.errno = getattr(error, "errno", None)
        raise failure from error

    def _state(self) -> str:
        done, failed = listed(self._done), listed(self._failed.values())
        if not (done or failed):
            return f"No part of {self._name} is done: it is unchanged."
        state = "have the results of only some tiles" if self._is_merged else "are done"
        text = f"These parts of {self._name} {state}: {done}." if done else "No part is done."
        text += f" These may be partly written: {failed}." * bool(failed)
        return f"{text} The rest is unchanged."


def _cut_at_chunks(stretch: tuple[int, int], side: int, whole: tuple[int, int]) -> list[Any]:
    """Cut off the ends of a stretch that fill a chunk only in part."""
    start, stop = stretch
    first = start if start == whole[0] else min(start + -start % side, stop)
    last = stop if stop == whole[1] else max(stop - stop % side, first)
    return [(a, b) for a, b in ((start, first), (first, last), (last, stop)) if a < b]


def listed(windows: Iterable[Window]) -> str:
    """The windows as text, with those that make a larger window joined."""
    found = sorted(set(windows))
    for _ in found[0] if found else ():  # join along the last axis, and then make it the first
        found = sorted(((run[0][-1][0], run[-1][-1][1]), *run[0][:-1]) for run in _runs(found))
    more = len(found) - _MOST_LISTED
    return ", ".join(map(text_of, found[:_MOST_LISTED])) + f" and {more} more" * (more > 0)
