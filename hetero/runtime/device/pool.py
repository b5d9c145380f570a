"""Keeps some freed device memory for reuse, since drivers are slow to allocate and to free.

The pool takes no lock, because memory comes back from finalisers, which can run at any point in any
thread. Popping a block from a deque is atomic, so only one thread gets it. The totals of idle bytes
and blocks may become slightly wrong when threads race, and `_trim` counts them again.
"""

import gc
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Protocol

from hetero.backends.interface import Hardware, Memory
from hetero.rounding import rounded_up
from hetero.runtime.support import display

_SMALLEST_BLOCK = 512
_MOST_IDLE_BLOCKS, _BLOCKS_AFTER_TRIM = 512, 384
_MOST_IDLE_BYTES = 2**26  # a GPU keeps 1 GiB more, so that large temporaries are reused too

Uses = Mapping[Any, Any]  # for each stream that has used a block, the epoch of its last use
Block = tuple[Memory, Uses]
_UNUSED: Uses = MappingProxyType({})


class Allocator(Protocol):
    """Where arrays get their memory: a `Pool`, or another library."""

    def take(self, nbytes: int, stream: object, is_exact: bool) -> Memory: ...

    def give_back(self, memory: Memory, uses: Uses, reusable: bool) -> None: ...


class Pool:
    def __init__(self, device_name: str, hardware: Hardware) -> None:
        self._device_name, self._hardware = device_name, hardware
        properties = hardware.properties
        self._largest = properties.largest_allocation
        self._most_idle_bytes = self._usual_idle_bytes = min(
            properties.memory // 8, _MOST_IDLE_BYTES + 2**30 * properties.is_gpu
        )
        self._idle: dict[int, deque[Block]] = {}  # by size; there are 16 sizes in each doubling
        self._idle_bytes = self._idle_blocks = 0
        self.taken = 0  # bytes that have been handed out since someone reset this

    def take(self, nbytes: int, stream: object = None, is_exact: bool = False) -> Memory:
        """A block of at least `nbytes`. Only work on `stream` can still be using it."""
        self._hardware.check_usable()
        largest = self._largest
        self.taken += nbytes
        if nbytes > largest:
            raise self._no_room(nbytes, f"allows at most {display.size(largest)} in one array")
        if is_exact:
            size = max(nbytes, 1)
        else:
            size = _SMALLEST_BLOCK if nbytes <= _SMALLEST_BLOCK else _rounded(nbytes, largest)
        known = size if is_exact or self._idle.get(size) else self._nearest_idle(size)
        untried = len(self._idle.get(known, ()))
        while untried and (block := self._pop(known)):
            untried, (memory, uses) = untried - 1, block
            if len(uses) == 1 and stream in uses:  # the usual case
                return memory
            if all(user is stream or epoch.has_ended() for user, epoch in uses.items()):
                return memory
            self.give_back(memory, uses, is_first=False)
        try:
            return self._hardware.allocate(size)
        except MemoryError:
            gc.collect()
            self._trim(0)
        try:
            return self._hardware.allocate(max(nbytes, 1))
        except MemoryError:
            total = display.size(self._hardware.properties.memory)
            raise self._no_room(nbytes, f"has not that much of its {total} free") from None

    def expect(self, nbytes: int) -> None:
        """Keep this many more idle bytes than usual, since a tape's copies come and go together."""
        most = min(self._hardware.properties.memory // 8, self._usual_idle_bytes + nbytes)
        self._most_idle_bytes = max(self._most_idle_bytes, most)

    def _nearest_idle(self, size: int) -> int:
        """A slightly larger size that has a block, which suits arrays that shrink in a loop."""
        most = size + size // 4
        larger = [
            each for each, blocks in self._idle.copy().items() if size < each <= most and blocks
        ]
        return min(larger, default=size)

    def give_back(
        self, memory: Memory, uses: Uses = _UNUSED, reusable: bool = True, is_first: bool = True
    ) -> None:
        """With `is_first`, this is the next block of its size that `take` tries."""
        size = memory.nbytes
        if not reusable or size > self._most_idle_bytes:
            self._hardware.free(memory)
            return
        blocks = self._idle.get(size)
        if blocks is None:
            blocks = self._idle.setdefault(size, deque())
        if is_first:
            blocks.append((memory, uses))
        else:
            blocks.appendleft((memory, uses))
        self._idle_bytes += size
        self._idle_blocks += 1
        if self._idle_bytes > self._most_idle_bytes or self._idle_blocks > _MOST_IDLE_BLOCKS:
            self._trim(self._most_idle_bytes, last=size)

    def _pop(self, size: int) -> Block | None:
        try:
            block = self._idle[size].pop()
        except (KeyError, IndexError):
            return None
        self._idle_bytes -= size
        self._idle_blocks -= 1
        return block

    def _trim(self, most_bytes: int, last: int = 0) -> None:
        """Free idle blocks until the pool is within its limits.

        Blocks of size `last` are freed last, since that size is the likeliest to be needed again.
        """
        idle = self._idle.copy()
        self._idle_bytes = sum(size * len(blocks) for size, blocks in idle.items())
        self._idle_blocks = sum(map(len, idle.values()))
        for size in sorted(idle, key=last.__eq__):
            while self._idle_bytes > most_bytes or self._idle_blocks > _BLOCKS_AFTER_TRIM:
                if (block := self._pop(size)) is None:
                    break
                self._hardware.free(block[0])

    def _no_room(self, nbytes: int, why: str) -> MemoryError:
        return MemoryError(
            f"an array of {display.size(nbytes)} does not fit on {self._device_name}, which {why}. "
            "Keep it on the host and work on it in tiles, which is what ht.spread is for."
        )


@lru_cache(maxsize=1024)
def _rounded(nbytes: int, most: int) -> int:
    """Round a size up by at most a sixteenth, so that similar sizes can share blocks."""
    unit = max(_SMALLEST_BLOCK, 1 << max(nbytes.bit_length() - 5, 0))
    return min(rounded_up(max(nbytes, 1), unit), most)
