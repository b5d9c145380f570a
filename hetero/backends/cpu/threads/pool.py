"""The pool of threads that share a launch. They run compiled code, and never hold the GIL.

Numba's own threading layers cannot be used: they abort when two threads launch at once, or after a
fork.
"""

import ctypes

from hetero.backends import forks
from hetero.backends.cpu.threads.native import lasting_memory, python, routine, word
from hetero.backends.cpu.threads.words import LOCK, POOL, SLOT, SLOTS
from hetero.backends.locks import compiling


class ThreadPool:
    def __init__(self, size: int) -> None:
        self._serve, self._nbytes = routine("serve"), SLOTS + SLOT * size
        self.address = lasting_memory(self._nbytes)
        self.is_started = False
        forks.in_child(self._forget_threads)

    def start(self) -> None:
        with compiling:
            if not self.is_started:
                self._start()

    def _start(self) -> None:
        # The first slot is the launching thread's. If a thread fails to start, others do its work.
        for slot in range(self.address + SLOTS + SLOT, self.address + self._nbytes, SLOT):
            if word(slot + LOCK).value:  # An interrupted call has already started this thread.
                continue
            lock = python.PyThread_allocate_lock()
            python.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            word(slot + POOL).value, word(slot + LOCK).value = self.address, lock
            python.PyThread_start_new_thread(ctypes.c_void_p(self._serve), ctypes.c_void_p(slot))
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
