"""All that the runtime knows of a backend.

A backend is a package with two functions: `discover()` lists its `Hardware` or raises
`DeviceError` with the reason and the cure, and `compiler()` gives a `Compiler` that needs no
hardware.
"""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.program import Program
from hetero.compiler.target import Target
from hetero.language.errors import DeviceError

Bytes = np.ndarray[Any, np.dtype[np.uint8]]  # 1-D and contiguous
Shape = tuple[int, ...]


class DeviceProperties(NamedTuple):
    model: str
    identity: str  # the same for one piece of hardware under any backend
    memory: int
    largest_allocation: int
    local_memory: int
    max_group_size: int
    is_gpu: bool
    supports_float64: bool = True
    supports_exact: bool = True  # correctly rounded division and roots, and subnormals
    dlpack_device: tuple[int, int] | None = None  # None: other libraries cannot see its memory
    argument_bytes: int = 4096  # the most that one kernel takes
    supports_64_bit_atomics: bool = True
    warp_size: int = 1  # how many work-items of a GPU run in lockstep


def pci_identity(domain: int, bus: int, slot: int, function: int = 0) -> str:
    """The identity of a GPU, as lspci writes it. Several GPUs may share a bus."""
    return f"pci {domain:04x}:{bus:02x}:{slot:02x}.{function}"


class Memory(NamedTuple):
    handle: Any  # what a kernel is given
    address: int  # where a device has no pointers, a made-up one that serves to find overlaps
    nbytes: int
    owner: object = None  # is kept alive


# In operations of one SIMD instruction each: a few microseconds, which repay one more thread.
_SMALLEST_SHARE = 12_000


class Workload(NamedTuple):
    extent: Shape
    operations: int  # of one work-item, roughly
    group: Shape | None

    def shares(self, lanes: int) -> int:
        """How many of a CPU's threads it would repay."""
        return math.prod(self.extent) * self.operations // lanes // _SMALLEST_SHARE


class DeviceEvent(ABC):
    """A place in a queue."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def done(self) -> bool: ...

    @abstractmethod
    def seconds_since(self, earlier: Any) -> float:
        """Both are timed, done, and of one device."""


class KernelCall(NamedTuple):
    """A kernel's launch, with a value for each input of its program."""

    executable: "Executable"
    workload: Workload
    values: tuple[Any, ...]


class Copy(NamedTuple):
    """At least one side is a device's memory. The two ranges do not overlap."""

    to: Memory | Bytes
    to_offset: int
    source: Memory | Bytes
    offset: int
    nbytes: int

    def addresses(self) -> tuple[int, int]:
        """To where and from where, on a device that has pointers."""
        to, source = (
            each.address if isinstance(each, Memory) else each.ctypes.data
            for each in (self.to, self.source)
        )
        return to + self.to_offset, source + self.offset

    def as_row(self) -> "Rows":
        """Describe a copy between the host and a device as a single row."""
        to, to_offset, source, offset, nbytes = self
        if isinstance(to, Memory):
            assert not isinstance(source, Memory)
            return Rows(to, to_offset, source[np.newaxis, offset : offset + nbytes])
        assert isinstance(source, Memory)
        return Rows(source, offset, to[np.newaxis, to_offset : to_offset + nbytes])


class Rows(NamedTuple):
    """Evenly spaced rows of bytes on the host, and where they lie side by side on a device."""

    memory: Memory
    offset: int
    host: Bytes  # 2-D

    def as_copy(self, *, to_host: bool) -> Copy:
        """For a single row."""
        memory, offset, (row,) = self
        return (
            Copy(row, 0, memory, offset, row.size)
            if to_host
            else Copy(memory, offset, row, 0, row.size)
        )


class Playback:
    """What other threads see of a recording that is being played."""

    def __init__(self, begin: Callable[[], object] = lambda: None) -> None:
        self.begin = begin  # is called just before compiled code takes over
        self.is_stopped = ctypes.c_int64()  # set it, and no more steps start
        self.address = ctypes.addressof(self.is_stopped)
        self.abort: Callable[[], None] | None = None  # ends the running step, where a device can


class Recording(ABC):
    """The commands of one step, in a form that is queued without Python's help."""

    @abstractmethod
    def is_brief(self, times: int) -> bool:
        """Whether `play` would return at once."""

    @abstractmethod
    def play(self, times: int, playback: Playback) -> None:
        """Returns when the last step is queued."""


class Queue(ABC):
    """Does its work in order. Host memory has to stay as it is until that work is done."""

    @abstractmethod
    def copy(self, copy: Copy) -> None: ...

    def upload(self, memory: Memory, offset: int, host: Bytes) -> None:
        self.copy(Copy(memory, offset, host, 0, host.nbytes))

    def download(self, host: Bytes, memory: Memory, offset: int) -> None:
        self.copy(Copy(host, 0, memory, offset, host.nbytes))

    @abstractmethod
    def copy_rows(self, rows: Rows, *, to_host: bool) -> None:
        """In one rectangular copy."""

    def staged_copy(self, moves: Sequence[Rows], pinned: Bytes, *, to_host: bool) -> None:
        """Copy pageable memory, by way of `pinned` if that is faster, and wait for the queue."""
        for rows in moves:
            self.copy_rows(rows, to_host=to_host)
        self.synchronize()

    @abstractmethod
    def record(self, commands: Sequence[KernelCall | Copy], seconds: float) -> Recording:
        """Host memory in them is pinned. `seconds` is a guess at the time that they take."""

    @abstractmethod
    def chain(self, parts: Sequence[tuple[Any, int]], seconds: float) -> Recording:
        """One step of it plays some of this queue's recordings in turn, each that many times."""

    @abstractmethod
    def mark(self, *, timed: bool = False) -> DeviceEvent: ...

    @abstractmethod
    def wait_for(self, event: Any) -> None:
        """Later work starts after a place in another queue of the device."""

    @abstractmethod
    def synchronize(self) -> None: ...


class Executable(ABC):
    max_group_size: int  # may be less than the device's, for a kernel of many registers
    # Finds a NumPy array's address quickly. Only a device that shares the host's memory has it.
    address_of: Callable[[np.ndarray[Any, Any]], int]

    def oversized_axis(self, workload: Workload) -> int | None:
        """An axis to cut the box along, if it is too large for one launch."""
        return None

    @abstractmethod
    def bind(self, queue: Any, workload: Workload) -> Callable[..., None]:
        """A function that queues the launch. It takes a value for each input of the program."""


class Compiler(ABC):
    target: Target
    shares_host_memory = False  # kernels use NumPy arrays in place, and run before they return

    @abstractmethod
    def source(self, program: Program) -> str: ...

    @abstractmethod
    def assembly(self, program: Program) -> str: ...


class Hardware(ABC):
    """Cheap to make: a driver's context is started by the first use."""

    properties: DeviceProperties
    compiler: Compiler

    @abstractmethod
    def preferred_width(self, dtype: np.dtype[Any]) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Raises `MemoryError` if there is no room."""

    @abstractmethod
    def free(self, memory: Memory) -> None:
        """Work that is still queued may be using it."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> Bytes: ...

    @abstractmethod
    def new_queue(self) -> Queue: ...

    @abstractmethod
    def load(self, program: Program) -> Executable: ...

    def startup_seconds(self) -> float:
        """Roughly what is left to pay before one more kernel can run."""
        return 0.0

    def owns(self, address: int) -> bool:
        """Whether another library's pointer is to this device's memory."""
        return False

    def stop_launch(self, thread: int) -> None:  # noqa: B027
        """End the launch that another thread is running, if the device can. It then raises."""

    def wait_for_other_libraries(self) -> None:  # noqa: B027
        """Only a device whose memory they can see has anything to wait for."""

    def check_usable(self) -> None:  # noqa: B027
        """Raise `DeviceError` if the driver was started before this process was forked."""


def forked_error(driver: str) -> DeviceError:
    return DeviceError(
        f"{driver} was started before this process was forked, and cannot survive a fork. Use the "
        'CPU in the child, or start processes with multiprocessing.get_context("spawn").'
    )
