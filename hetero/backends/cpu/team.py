"""The threads that share a launch. They run in compiled code, and never hold the GIL.

Numba's own threading layers abort when two threads launch at once, or after a fork.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache

from hetero.backends import cache as disk
from hetero.backends.cpu.seats import (
    ACQUIRE,
    LINE,
    LOCK,
    RELEASE,
    SEAT,
    SEATS,
    TEAM,
    YIELD,
)
from hetero.backends.llvm import machine
from hetero.backends.llvm.calls import address_of
from hetero.backends.locks import compiling

_python = ctypes.PyDLL(None) if os.name == "posix" else ctypes.pythonapi
_python.PyMem_RawCalloc.restype = _python.PyThread_allocate_lock.restype = ctypes.c_void_p
_python.PyThread_start_new_thread.restype = ctypes.c_long


@cache
def _compiled(name: str) -> int:
    def build() -> bytes:
        from hetero.backends.cpu import workers

        return workers.object_code(name)

    return machine.load(disk.cached(disk.key(name, machine.identity()), build), f"hetero_{name}")


def _write(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


class Team:
    """Its memory is never freed, since the workers outlive the interpreter."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.lead: Callable[..., None] = ctypes.CFUNCTYPE(None)(_compiled("lead"))
        self._serve = _compiled("serve")
        self._nbytes = SEATS + SEAT * size
        self.address = (_python.PyMem_RawCalloc(1, self._nbytes + LINE) + LINE) & -LINE
        self.is_started = False
        if hasattr(os, "register_at_fork"):  # threads do not survive a fork
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_started", False))

    def start(self) -> None:
        with compiling:
            if not self.is_started:
                self._start()

    def _start(self) -> None:
        ctypes.memset(self.address, 0, self._nbytes)
        pause = (
            _python.sched_yield if os.name == "posix" else ctypes.CDLL("kernel32").SwitchToThread
        )
        _write(self.address + YIELD, address_of(pause))
        _write(self.address + ACQUIRE, address_of(_python.PyThread_acquire_lock))
        _write(self.address + RELEASE, address_of(_python.PyThread_release_lock))
        # The first seat is the caller's. If a thread fails to start, the others take its share.
        for seat in range(self.address + SEATS + SEAT, self.address + self._nbytes, SEAT):
            lock = _python.PyThread_allocate_lock()
            _python.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            _write(seat + LOCK, lock)
            _write(seat + TEAM, self.address)
            _python.PyThread_start_new_thread(ctypes.c_void_p(self._serve), ctypes.c_void_p(seat))
        self.is_started = True


_teams: dict[int, Team] = {}


def team_of(size: int) -> Team:
    with compiling:
        if size not in _teams:
            _teams[size] = Team(size)
        return _teams[size]


def start_teams() -> None:
    for team in list(_teams.values()):
        if not team.is_started:
            team.start()
