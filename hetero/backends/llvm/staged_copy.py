"""Copies between pageable host memory and a GPU, by way of pinned buffers.

A GPU's link is fast only to and from pinned memory. So a copy is cut into batches that each fit a
pinned buffer, and `_calls` lists the C calls that move them. A backend only says how its driver
spells those calls. They are made in one of two ways:

- `staged_copy` makes them all from compiled code. This suits the tiles of `ht.spread`, where many
  threads copy at once and would spend longer waiting for the GIL than copying.
- `ParallelCopier` shares one large copy among several threads, since one core fills buffers at a
  fraction of the link's speed.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from functools import cache, partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from hetero.backends.copy_threads import CopyThreads
from hetero.backends.cores import usable_cores
from hetero.backends.interface import Bytes, Copy, Playback, Rows
from hetero.backends.llvm.calls import MOST_ARGUMENTS, NativeCall, Script, address_of
from hetero.caching import cached_property
from hetero.rounding import rounded_up

_ALIGNMENT = 64
_BUFFER_BYTES = 4 * 2**20
_MOST_THREADS = 8
_MEMMOVE = address_of(ctypes.memmove)

# The pieces that go through a buffer together, each with its offset in the buffer.
_Batch = list[tuple[int, Rows]]


class DriverCalls(NamedTuple):
    """How a backend queues transfers on one queue, and how it waits for them.

    A backend without `record` must wait for the whole queue, whichever event it is given.
    """

    copy: Callable[[Copy], NativeCall]  # queues a transfer between a pinned buffer and the device
    wait: Callable[[int], NativeCall]  # blocks until an event is reached
    record: Callable[[int], NativeCall] | None = None  # puts an event at the end of the queue


class _PinnedBuffer(NamedTuple):
    memory: Bytes
    event: int = 0  # the driver's handle of the event that follows the buffer's last transfer


def staged_copy(moves: Sequence[Rows], pinned: Bytes, to_host: bool, driver: DriverCalls) -> int:
    """Copy through one buffer, in one call of compiled code, and return the driver's status."""
    calls = _calls(_batches(moves, len(pinned)), [_PinnedBuffer(pinned)], to_host, driver)
    return Script(list(calls)).repeat(1, Playback())


class ParallelCopier:
    """Makes one device's large copies, one at a time, with up to eight threads.

    Each thread has two buffers, and fills or empties one while the other is on the link. The
    threads and the buffers are made by the first copy.
    """

    def __init__(
        self,
        allocate_pinned: Callable[[int], Bytes],
        new_event: Callable[[], int],
        in_context: Callable[[Callable[[], int]], int],
    ) -> None:
        """`in_context` calls a function, after making its thread ready to use the driver."""
        self._allocate_pinned, self._new_event = allocate_pinned, new_event
        self._in_context = in_context
        self._count = min(_MOST_THREADS, usable_cores())
        self._in_use = threading.Lock()

    @cached_property
    def _threads(self) -> CopyThreads:
        return CopyThreads(self._count)

    @cached_property
    def _pairs(self) -> list[list[_PinnedBuffer]]:
        whole = self._allocate_pinned(2 * self._count * _BUFFER_BYTES)
        return [
            [_PinnedBuffer(memory, self._new_event()) for memory in pair]
            for pair in np.reshape(whole, (self._count, 2, _BUFFER_BYTES))
        ]

    def copy(self, row: Rows, to_host: bool, driver: DriverCalls) -> int:
        """Copy a single row, wait for the end, and return the driver's status."""
        batches, taking = _batches([row], _BUFFER_BYTES), threading.Lock()
        is_stopped = False

        def take() -> _Batch | None:
            with taking:
                return None if is_stopped else next(batches, None)

        with self._in_use:
            jobs = []
            try:
                for pair in self._pairs:
                    job = partial(_call_each, _calls(iter(take, None), pair, to_host, driver))
                    jobs.append(self._threads.submit(partial(self._in_context, job)))
                wait(jobs)
            finally:  # even after Ctrl-C, no thread may go on using the caller's memory
                is_stopped = True
                wait(jobs)
        return next(filter(None, [each.result() for each in jobs]), 0)


def _calls(
    batches: Iterable[_Batch], buffers: list[_PinnedBuffer], to_host: bool, driver: DriverCalls
) -> Iterator[NativeCall]:
    """Yield the calls that move the batches through the buffers, which are used in turn.

    A buffer's transfer is waited for only when the buffer is needed again, or at the end.
    """
    endings: deque[list[NativeCall]] = deque()  # for each buffer in use, the calls that free it
    for (pinned, event), batch in zip(cycle(buffers), batches):
        if len(endings) == len(buffers):
            yield from endings.popleft()
        endings.append(ending := [driver.wait(event)])
        for start, (memory, offset, rows) in batch:
            memmove = _memmove(pinned.ctypes.data + start, rows, to_host)
            if to_host:
                yield driver.copy(Copy(pinned, start, memory, offset, rows.size))
                ending.append(memmove)
            else:
                yield memmove
                yield driver.copy(Copy(memory, offset, pinned, start, rows.size))
        if driver.record:
            yield driver.record(event)
    for ending in endings:
        yield from ending


def _memmove(pinned: int, rows: Bytes, to_host: bool) -> NativeCall:
    """Return the call that packs the rows together at the address `pinned`, or unpacks them."""
    height, width = rows.shape
    order = -1 if to_host else 1
    places, steps = (pinned, rows.ctypes.data)[::order], (width, rows.strides[0])[::order]
    return NativeCall(_MEMMOVE, (*places, width), has_status=False, repeats=height, steps=steps)


def _batches(moves: Sequence[Rows], size: int) -> Iterator[_Batch]:
    """Cut up large moves and group small ones, so that each batch fits in `size` bytes."""
    batch: _Batch = []
    used = 0
    for piece in (piece for each in moves for piece in _pieces(each, size)):
        if used + piece.host.size > size:
            yield batch
            batch, used = [], 0
        batch.append((used, piece))
        used += rounded_up(piece.host.size, _ALIGNMENT)
    yield batch


def _pieces(move: Rows, most: int) -> Iterator[Rows]:
    """Cut a move into pieces of at most `most` bytes: several whole rows, or a part of one."""
    memory, offset, rows = move
    height, width = rows.shape
    tall, wide = max(most // width, 1), min(width, most)
    for top in range(0, height, tall):
        for left in range(0, width, wide):
            yield Rows(
                memory, offset + top * width + left, rows[top : top + tall, left : left + wide]
            )


def _call_each(calls: Iterable[NativeCall]) -> int:
    """Make the calls from Python, each once, and return the first status that is not 0, if any."""
    for call in calls:
        padding = (0,) * (MOST_ARGUMENTS - len(call.arguments))
        status: int = _c_function(call.function)(*call.arguments, *padding)
        if status and call.has_status:
            return status
    return 0


@cache
def _c_function(address: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * MOST_ARGUMENTS)(address)
