"""The threads that share a launch. They run in compiled code, and never hold the GIL.

Numba's own threading layers abort when two threads launch at once, or after a fork.
"""

import ctypes

from hetero.backends import forks
from hetero.backends.cpu.threads.native import lasting_memory, python, routine, word
from hetero.backends.cpu.threads.words import LOCK, POOL, SEAT, SEATS
from hetero.backends.locks import compiling


class ThreadPool:
    def __init__(self, size: int) -> None:
        self._serve, self._nbytes = routine("serve"), SEATS + SEAT * size
        self.address = lasting_memory(self._nbytes)
        self.is_started = False
        forks.in_child(self._forget_threads)

    def start(self) -> None:
        with compiling:
            if not self.is_started:
                self._start()

    def _start(self) -> None:
        # The first seat is the caller's. If a thread fails to start, the others take its share.
        for seat in range(self.address + SEATS + SEAT, self.address + self._nbytes, SEAT):
            if word(seat + LOCK).value:  # Ctrl-C ended an earlier start after this seat
                continue
            lock = python.PyThread_allocate_lock()
            python.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            word(seat + POOL).value, word(seat + LOCK).value = self.address, lock
            python.PyThread_start_new_thread(ctypes.c_void_p(self._serve), ctypes.c_void_p(seat))
        self.is_started = True

    def _forget_threads(self) -> None:
        ctypes.memset(self.address, 0, self._nbytes)
        self.is_started = False


_pools: dict[int, ThreadPool] = {}


def pool_of(size: int) -> ThreadPool:
    with compiling:
        if size not in _pools:
            _pools[size] = ThreadPool(size)
        return _pools[size]


def start_pools() -> None:
    for pool in list(_pools.values()):
        if not pool.is_started:
            pool.start()
