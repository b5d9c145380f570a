"""Keeps some freed device memory for reuse, since drivers are slow to allocate and to free.

It takes no lock: memory comes back from finalisers, which can run at any point in any thread.
"""

import gc
from itertools import count

from hetero.backends.interface import Hardware, Memory
from hetero.runtime import display

_SMALLEST_BLOCK = 512
_MOST_IDLE_BLOCKS = 128


class Pool:
    def __init__(self, device_name: str, hardware: Hardware) -> None:
        self._device_name, self._hardware = device_name, hardware
        facts = hardware.facts
        self._most_idle_bytes = min(facts.memory // 8, 2**30 if facts.is_gpu else 2**26)
        self._idle: dict[int, Memory] = {}  # oldest first; whoever pops a block has it
        self._numbers = count()

    def take(self, nbytes: int) -> Memory:
        largest = self._hardware.facts.largest_allocation
        if nbytes > largest:
            raise self._no_room(nbytes, f"allows at most {display.size(largest)} in one array")
        self._hardware.check_usable()
        size = min(_rounded(nbytes), largest)
        for number, memory in reversed(self._idle.copy().items()):
            if memory.nbytes == size and self._claim(number):
                return memory
        try:
            return self._hardware.allocate(size)
        except MemoryError:
            gc.collect()
            self._trim(0)
        try:
            return self._hardware.allocate(max(nbytes, 1))
        except MemoryError:
            total = display.size(self._hardware.facts.memory)
            raise self._no_room(nbytes, f"has not that much of its {total} free") from None

    def give_back(self, memory: Memory, *, reusable: bool = True) -> None:
        """Queued work may still use it, but any new use is queued behind that work."""
        if reusable and memory.nbytes <= self._most_idle_bytes:
            self._idle[next(self._numbers)] = memory
            self._trim(self._most_idle_bytes)
        else:
            self._hardware.free(memory)

    def _trim(self, most_bytes: int) -> None:
        idle = self._idle.copy()
        total = sum(memory.nbytes for memory in idle.values())
        for place, (number, memory) in enumerate(idle.items()):
            if total <= most_bytes and len(idle) - place <= _MOST_IDLE_BLOCKS:
                return
            total -= memory.nbytes
            if self._claim(number):
                self._hardware.free(memory)

    def _claim(self, number: int) -> bool:
        block = self._idle.pop(number, None)
        return block is not None

    def _no_room(self, nbytes: int, why: str) -> MemoryError:
        return MemoryError(
            f"an array of {display.size(nbytes)} does not fit on {self._device_name}, which {why}. "
            "Keep it on the host and work on it in tiles, which is what ht.spread is for."
        )


def _rounded(nbytes: int) -> int:
    """Up by at most a sixteenth, so that similar sizes can share blocks."""
    unit = max(_SMALLEST_BLOCK, 1 << max(nbytes.bit_length() - 5, 0))
    return -(-max(nbytes, 1) // unit) * unit
