"""Copies of pageable host memory, through pinned buffers that several threads fill or drain.

The driver does the same with one thread, which reaches a fraction of the link's speed.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from functools import partial
from typing import Any, NamedTuple

from cuda.bindings import driver

from hetero.backends.cores import usable_cores
from hetero.backends.cuda.context import Context
from hetero.backends.cuda.threads import CopyThreads
from hetero.caching import cached_property

SMALLEST_STAGED_COPY = 8 * 2**20
_PIECE = 4 * 2**20
_MOST_THREADS = 8


class _Buffer(NamedTuple):
    address: int
    event: Any  # of its last transfer


class _Piece(NamedTuple):
    host: int
    device: int
    nbytes: int


class Staging:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._threads = min(_MOST_THREADS, usable_cores())
        self._in_use = threading.Lock()

    @cached_property
    def _workers(self) -> CopyThreads:
        return CopyThreads(self._threads)

    @cached_property
    def _pairs(self) -> list[list[_Buffer]]:
        """Two for each thread: one is on the link while the thread works on the other."""
        start = int(self._context.call(driver.cuMemHostAlloc, 2 * self._threads * _PIECE, 0))
        buffers = [
            _Buffer(start + number * _PIECE, self._context.new_event())
            for number in range(2 * self._threads)
        ]
        return [buffers[number :: self._threads] for number in range(self._threads)]

    def upload(self, stream: Any, device: int, host: int, nbytes: int) -> None:
        self._share(self._upload, stream, _Piece(host, device, nbytes))

    def download(self, stream: Any, host: int, device: int, nbytes: int) -> None:
        self._share(self._download, stream, _Piece(host, device, nbytes))

    def _share(self, job: Callable[..., None], stream: Any, whole: _Piece) -> None:
        starts = iter(range(0, whole.nbytes, _PIECE))

        def pieces() -> Iterator[_Piece]:
            for start in starts:
                yield _Piece(
                    whole.host + start, whole.device + start, min(_PIECE, whole.nbytes - start)
                )

        with self._in_use:
            jobs = []
            try:
                for pair in self._pairs:
                    jobs.append(self._workers.submit(partial(job, stream, pair, pieces())))
                wait(jobs)
            finally:  # after Ctrl-C too, no thread may go on using the caller's memory
                deque(starts, maxlen=0)
                wait(jobs)
            for each in jobs:
                each.result()

    def _upload(self, stream: Any, pair: list[_Buffer], pieces: Iterator[_Piece]) -> None:
        call = self._context.call
        for number, piece in enumerate(pieces):
            buffer = pair[number % 2]
            call(driver.cuEventSynchronize, buffer.event)
            ctypes.memmove(buffer.address, piece.host, piece.nbytes)
            call(driver.cuMemcpyHtoDAsync, piece.device, buffer.address, piece.nbytes, stream)
            call(driver.cuEventRecord, buffer.event, stream)

    def _download(self, stream: Any, pair: list[_Buffer], pieces: Iterator[_Piece]) -> None:
        call = self._context.call
        arriving: deque[tuple[_Buffer, _Piece]] = deque()

        def drain(buffer: _Buffer, piece: _Piece) -> None:
            call(driver.cuEventSynchronize, buffer.event)
            ctypes.memmove(piece.host, buffer.address, piece.nbytes)

        for number, piece in enumerate(pieces):
            buffer = pair[number % 2]
            call(driver.cuStreamWaitEvent, stream, buffer.event, 0)
            call(driver.cuMemcpyDtoHAsync, buffer.address, piece.device, piece.nbytes, stream)
            call(driver.cuEventRecord, buffer.event, stream)
            arriving.append((buffer, piece))
            if number:
                drain(*arriving.popleft())
        for last in arriving:
            drain(*last)
