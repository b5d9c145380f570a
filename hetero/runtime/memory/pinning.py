"""Page-locked host memory, and whether an array lies in some."""

import weakref

import numpy as np

from hetero.backends.interface import Bytes
from hetero.language.errors import DeviceError
from hetero.runtime import registry
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.memory.storage import HostArray, address_of, byte_bounds
from hetero.runtime.support import display

_blocks: dict[object, tuple[range, str]] = {}  # the addresses, and the backend that locked them


def allocate(device: Device, nbytes: int) -> Bytes:
    if nbytes > (memory := registry.device("cpu").memory):
        raise _too_large(nbytes, f"the host has only {display.size(memory)}")
    try:
        locked = state_of(device).hardware.allocate_pinned(max(nbytes, 1))
    except DeviceError:
        if nbytes <= (most := state_of(device).properties.largest_allocation):
            raise
        raise _too_large(nbytes, f"{device} locks at most {display.size(most)} at once") from None
    # NumPy makes each view's base the array whose own base is no array, so that one lives longest.
    block = np.frombuffer(locked.data, np.uint8)
    key, start = object(), address_of(block)
    _blocks[key] = range(start, start + block.nbytes + 1), device.backend
    weakref.finalize(block, _blocks.pop, key).atexit = False
    return block[:nbytes]


def _too_large(nbytes: int, why: str) -> MemoryError:
    return MemoryError(f"a pinned array of {display.size(nbytes)} does not fit: {why}.")


def backend_of(array: HostArray) -> str | None:
    """The name of the backend that has locked the array's memory, or None if it is not pinned."""
    low, high = (address_of(array) + each for each in byte_bounds(array))
    blocks = list(_blocks.values())
    return next((backend for where, backend in blocks if low in where and high in where), None)


def is_pinned(array: HostArray, device: Device) -> bool:
    """Whether the array counts as pinned for `device`. For the CPU, any backend's pinning does."""
    backend = backend_of(array)
    is_host = state_of(device).hardware.compiler.shares_host_memory
    return backend is not None if is_host else backend == device.backend
