"""Threads that keep working while Python shuts down.

A `ThreadPoolExecutor` refuses work once the main thread has ended, and cannot even be imported
then. Other threads and `atexit` handlers still copy arrays at that time.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue


class CopyThreads:
    def __init__(self, count: int) -> None:
        self._jobs: SimpleQueue[tuple[Future[int], Callable[[], int]]] = SimpleQueue()
        self._has_threads = False
        with suppress(RuntimeError):  # some Pythons start no thread in an `atexit` handler
            for _ in range(0 if sys.is_finalizing() else count):
                threading.Thread(target=self._serve, name="hetero-copy", daemon=True).start()
                self._has_threads = True

    def submit(self, job: Callable[[], int]) -> Future[int]:
        """Where no thread can run any more, the caller does the job itself."""
        future: Future[int] = Future()
        if self._has_threads and not sys.is_finalizing():
            self._jobs.put((future, job))
        else:
            future.set_result(job())
        return future

    def _serve(self) -> None:
        while True:
            _run(*self._jobs.get())


def _run(future: Future[int], job: Callable[[], int]) -> None:
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
