"""All that the runtime knows of a backend.

A backend is a package with two functions: `discover()` lists its `Hardware` or raises
`DeviceError` with the reason and the cure, and `compiler()` gives a `Compiler` that needs no
hardware.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.program import Program, Target
from hetero.language.errors import DeviceError

Bytes = np.ndarray[Any, np.dtype[np.uint8]]  # 1-D and contiguous
Shape = tuple[int, ...]

MOST_STACK_BYTES = 2**22  # for the arrays of a kernel on a CPU; threads commonly have twice that


class Facts(NamedTuple):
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


class Memory(NamedTuple):
    handle: Any  # what a kernel is given
    address: int  # where a device has no pointers, a made-up one that serves to find overlaps
    nbytes: int
    owner: object = None  # is kept alive


class Workload(NamedTuple):
    extent: Shape
    operations: int  # of one work-item, roughly
    group: Shape | None


class Marker(ABC):
    """A place in a queue."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def done(self) -> bool: ...


class Queue(ABC):
    """Does its work in order. Host memory has to stay as it is until that work is done."""

    @abstractmethod
    def upload(self, memory: Memory, offset: int, host: Bytes) -> None: ...

    @abstractmethod
    def download(self, host: Bytes, memory: Memory, offset: int) -> None: ...

    @abstractmethod
    def copy(self, to: Memory, to_offset: int, source: Memory, offset: int, nbytes: int) -> None:
        """The two ranges do not overlap."""

    @abstractmethod
    def mark(self) -> Marker: ...

    @abstractmethod
    def synchronize(self) -> None: ...


class Executable(ABC):
    max_group_size: int  # may be less than the device's, for a kernel of many registers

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

    facts: Facts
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

    def wait_for_other_libraries(self) -> None:  # noqa: B027
        """Only a device whose memory they can see has anything to wait for."""

    def check_usable(self) -> None:  # noqa: B027
        """Raise `DeviceError` if the driver was started before this process was forked."""


def forked_error(driver: str) -> DeviceError:
    return DeviceError(
        f"{driver} was started before this process was forked, and cannot survive a fork. Use the "
        'CPU in the child, or start processes with multiprocessing.get_context("spawn").'
    )
