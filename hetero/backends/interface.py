"""The interface between the runtime and a backend.

A backend is a package with two functions. `discover()` returns a list of its `Hardware`, or raises
a `DeviceError` that says what is wrong and how to mend it. `compiler()` returns a `Compiler` that
works without any hardware.
"""

import ctypes
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hetero.caching import cached_property
from hetero.compiler.program import Program
from hetero.compiler.target import Target
from hetero.language.errors import DeviceError

Bytes = np.ndarray[Any, np.dtype[np.uint8]]  # It is 1-D and contiguous.
Shape = tuple[int, ...]


class DeviceProperties(NamedTuple):
    model: str
    identity: str  # One piece of hardware has the same identity under every backend.
    memory: int
    largest_allocation: int
    local_memory: int
    max_group_size: int
    is_gpu: bool
    supports_float64: bool = True
    # It has subnormals, and correctly rounded division and square roots.
    supports_exact: bool = True
    # This is None if other libraries cannot use the device's memory.
    dlpack_device: tuple[int, int] | None = None
    argument_bytes: int = 4096  # The largest size of all of one kernel's arguments.
    supports_64_bit_atomics: bool = True
    warp_size: int = 1  # The number of work-items that a GPU runs in lockstep.


def pci_identity(domain: int, bus: int, slot: int, function: int = 0) -> str:
    """Return a GPU's PCI address as lspci writes it. The bus alone would not tell GPUs apart."""
    return f"pci {domain:04x}:{bus:02x}:{slot:02x}.{function}"


class Memory(NamedTuple):
    """One allocation on a device."""

    handle: Any  # This is what is passed to a kernel.
    # If the device has no pointers, this is made up, and serves only to find overlaps.
    address: int
    nbytes: int
    owner: object = None  # This object holds the memory, and must be kept alive.


# A thread is worth waking for this many SIMD instructions, which take a few microseconds.
_SMALLEST_SHARE = 12_000


class Workload(NamedTuple):
    """The size of a launch, from which a backend chooses its threads and groups."""

    extent: Shape
    operations: int  # An estimate for one work-item.
    group: Shape | None
    parts: int = 1  # Each work-item is done in this many parts; see `Program.stages`.

    def shares(self, lanes: int) -> int:
        """Return how many CPU threads this launch has enough work for."""
        return math.prod(self.extent) * self.operations // lanes // _SMALLEST_SHARE


class DeviceEvent(ABC):
    """A point in a queue. It is done when all the work that was queued before it has ended."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def done(self) -> bool: ...

    @abstractmethod
    def seconds_since(self, earlier: Any) -> float:
        """Return the time between two events of one device. Both must be timed, and done."""


class KernelCall(NamedTuple):
    """A kernel's launch, with a value for each input of its program."""

    executable: "Executable"
    workload: Workload
    values: tuple[Any, ...]


class Copy(NamedTuple):
    """A copy of bytes. At least one side is device memory, and the two ranges do not overlap."""

    to: Memory | Bytes
    to_offset: int
    source: Memory | Bytes
    offset: int
    nbytes: int

    def addresses(self) -> tuple[int, int]:
        """Return the addresses of the destination and the source. The device must have pointers."""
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
    """Evenly spaced rows of bytes on the host, and the place on a device where they are packed."""

    memory: Memory
    offset: int
    host: Bytes  # Unlike other `Bytes`, this is 2-D.

    def as_copy(self, *, to_host: bool) -> Copy:
        """Describe the move as a plain copy. There must be only one row."""
        memory, offset, (row,) = self
        return (
            Copy(row, 0, memory, offset, row.size)
            if to_host
            else Copy(memory, offset, row, 0, row.size)
        )


class Playback:
    """Lets other threads follow and stop a recording while it is being played."""

    def __init__(self, begin: Callable[[], object] = lambda: None) -> None:
        self.begin = begin  # It is called just before compiled code takes over.
        self.is_stopped = ctypes.c_int64()  # Once this is set, no more steps start.
        self.address = ctypes.addressof(self.is_stopped)
        # On devices that can end a running step, this does so.
        self.abort: Callable[[], None] | None = None


class Recording(ABC):
    """The commands of one step of a graph, in a form that compiled code can queue many times."""

    @abstractmethod
    def is_brief(self, times: int) -> bool:
        """Return whether `play` would return at once, without waiting for the device."""

    @abstractmethod
    def play(self, times: int, playback: Playback) -> None:
        """Queue the step `times` times, and return when the last one is queued."""


class Queue(ABC):
    """A queue of commands that run in order.

    Host memory that a command uses must not be changed or freed until the command has ended.
    """

    @abstractmethod
    def copy(self, copy: Copy) -> None: ...

    def upload(self, memory: Memory, offset: int, host: Bytes) -> None:
        self.copy(Copy(memory, offset, host, 0, host.nbytes))

    def download(self, host: Bytes, memory: Memory, offset: int) -> None:
        self.copy(Copy(host, 0, memory, offset, host.nbytes))

    @abstractmethod
    def copy_rows(self, rows: Rows, *, to_host: bool) -> None:
        """Queue one rectangular copy that moves all the rows."""

    def staged_copy(self, moves: Sequence[Rows], pinned: Bytes, *, to_host: bool) -> None:
        """Copy pageable memory, by way of `pinned` if that is faster, and wait for the queue."""
        for rows in moves:
            self.copy_rows(rows, to_host=to_host)
        self.synchronize()

    @abstractmethod
    def record(self, commands: Sequence[KernelCall | Copy], seconds: float) -> Recording:
        """Record commands for replay. `seconds` is an estimate of the time that they take.

        Any host memory that they use must be pinned.
        """

    @abstractmethod
    def chain(self, parts: Sequence[tuple[Any, int]], seconds: float) -> Recording:
        """Join recordings of this queue into one. Each part is a recording and its repeat count."""

    @abstractmethod
    def mark(self, *, timed: bool = False) -> DeviceEvent:
        """Put an event at the end of the queue."""

    @abstractmethod
    def wait_for(self, event: Any) -> None:
        """Make later commands wait for an event in another queue of the same device."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @cached_property
    def stopwatch(self) -> "Stopwatch":
        return Stopwatch(self)


Lap = tuple[DeviceEvent, DeviceEvent]  # timed events for the start and the end of some work


class Stopwatch:
    """Times single commands of one queue, by the device's clock."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._lock = queue, threading.Lock()
        self._last: DeviceEvent | None = None

    def bind(self, executable: "Executable", workload: Workload) -> Callable[..., None]:
        """Return a launch for `time_kernel`."""
        return executable.bind(self._queue, workload)

    def time_kernel(self, run: Callable[..., None], values: Sequence[Any]) -> Lap:
        return self.time(run, values)

    def time(self, run: Callable[..., None], values: Sequence[Any]) -> Lap:
        """Time what `run(*values)` puts on the queue.

        Each event holds a GPU up for a moment. So while the queue is busy, one event serves as the
        end of one lap and the start of the next.
        """
        with self._lock:
            start, self._last = self._last, None
            if start is None or start.done():
                start = self._queue.mark(timed=True)
            run(*values)
            self._last = end = self._queue.mark(timed=True)
        return start, end

    def skip(self) -> None:
        """Say that the queue has got something else, which the next lap must not include."""
        self._last = None


class Executable(ABC):
    """A compiled kernel that is loaded on a device."""

    max_group_size: int  # A kernel that needs many registers may allow less than its device does.
    # Finds a NumPy array's address quickly. Only a device that shares the host's memory has it.
    address_of: Callable[[np.ndarray[Any, Any]], int]

    def oversized_axis(self, workload: Workload) -> int | None:
        """Return the axis along which to split a launch that is too large, or None if it fits."""
        return None

    @abstractmethod
    def bind(self, queue: Any, workload: Workload) -> Callable[..., None]:
        """Return a function that queues the launch, given a value for each input of the program."""


class Compiler(ABC):
    """Describes a device to the passes, in `target`, and shows the code that is made for it."""

    target: Target
    # If this is true, kernels use NumPy arrays in place, and a launch has ended when it returns.
    shares_host_memory = False

    @abstractmethod
    def source(self, program: Program) -> str: ...

    @abstractmethod
    def assembly(self, program: Program) -> str: ...


class Hardware(ABC):
    """One device. Making this object is cheap, since the driver's context starts at first use."""

    properties: DeviceProperties
    compiler: Compiler

    @abstractmethod
    def preferred_width(self, dtype: np.dtype[Any]) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Allocate device memory, or raise `MemoryError` if there is no room."""

    @abstractmethod
    def free(self, memory: Memory) -> None:
        """Free device memory. This must be safe even if queued work still uses it."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> Bytes: ...

    @abstractmethod
    def new_queue(self) -> Queue: ...

    def borrowed_queue(self, handle: int) -> Queue:
        """Return a queue that feeds another library's stream, if the device has such streams."""
        return self.new_queue()

    @abstractmethod
    def load(self, program: Program) -> Executable: ...

    def startup_seconds(self) -> float:
        """Estimate how long starting the driver and compiling would delay a new kernel."""
        return 0.0

    def owns(self, address: int) -> bool:
        """Return whether a pointer from another library points into this device's memory."""
        return False

    def stop_launch(self, thread: int) -> None:  # noqa: B027
        """Make the launch that another thread is running stop and raise, if the device can."""

    def wait_for_other_libraries(self) -> None:  # noqa: B027
        """Wait for the work that other libraries have queued, if they can use this memory."""

    def check_usable(self) -> None:  # noqa: B027
        """Raise `DeviceError` if the driver was started before this process was forked."""


def forked_error(driver: str) -> DeviceError:
    return DeviceError(
        f"{driver} was started before this process was forked, and cannot survive a fork. Use the "
        'CPU in the child, or start processes with multiprocessing.get_context("spawn").'
    )
