"""A device as users see it, and which one is current."""

import threading
from functools import cached_property

from numpy.typing import DTypeLike

from hetero.backends.interface import Executable, Hardware
from hetero.backends.locks import compiling
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.program import Program
from hetero.runtime import display
from hetero.runtime.dtypes import element_type
from hetero.runtime.pool import Pool
from hetero.runtime.streams import Stream

_MOST_EXECUTABLES = 4096


class _Scope(threading.local):
    """The `with` blocks of this thread."""

    device: "Device | None" = None
    outer: tuple["Device | None", ...] = ()


scope = _Scope()


class Device:
    """A processor that runs kernels. Get one from `ht.device` or `ht.devices`.

    Inside `with device:`, this thread's launches and new arrays go to it.
    """

    __module__ = "hetero"

    def __init__(self, name: str, hardware: Hardware) -> None:
        self._name, self._hardware, self._facts = name, hardware, hardware.facts
        self._has_pointers = hardware.compiler.target.has_pointers
        self._pool = Pool(name, hardware)
        self._executables: dict[tuple[object, ...], Executable] = {}

    @property
    def name(self) -> str:
        """What `ht.device` takes: "cpu", "cuda:0", "opencl:1"."""
        return self._name

    @property
    def backend(self) -> str:
        """One of "cpu", "cuda" and "opencl"."""
        return self._name.partition(":")[0]

    @property
    def model(self) -> str:
        """The maker's name for it."""
        return self._facts.model

    @property
    def memory(self) -> int:
        """Its memory, in bytes."""
        return self._facts.memory

    @property
    def local_memory(self) -> int:
        """The bytes that one group of work-items may share."""
        return self._facts.local_memory

    @property
    def max_group_size(self) -> int:
        """The most work-items in one group."""
        return self._facts.max_group_size

    @property
    def supports_float64(self) -> bool:
        """Whether it computes in double precision."""
        return self._facts.supports_float64

    def preferred_width(self, dtype: DTypeLike) -> int:
        """How many elements of `dtype` it likes to handle as one vector."""
        return self._hardware.preferred_width(element_type(dtype, "dtype"))

    def synchronize(self) -> None:
        """Wait for all work queued on it, and raise any failure of that work."""
        if "_stream" in vars(self):
            self._stream.wait()

    def __enter__(self) -> "Device":
        scope.outer, scope.device = (*scope.outer, scope.device), self
        return self

    def __exit__(self, *exception: object) -> None:
        scope.outer, scope.device = scope.outer[:-1], scope.outer[-1]

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<hetero.Device {self._name}: {self.model}>"

    def _repr_html_(self) -> str:
        return display.table(f"Device {self._name}", self._description())

    def _description(self) -> dict[str, object]:
        return {
            "model": self.model,
            "memory": display.size(self.memory),
            "local memory": display.size(self.local_memory),
            "largest group": self.max_group_size,
            "float64": "yes" if self.supports_float64 else "no",
        }

    @cached_property
    def _stream(self) -> Stream:
        with compiling:  # two threads must not each get their own
            if "_stream" not in vars(self):
                vars(self)["_stream"] = Stream(self._hardware, self._pool)
            return self._stream

    def _load(self, program: Program) -> Executable:
        """Kernels that generate the same code share it. Call this while holding `compiling`."""
        text = without_comments(self._hardware.compiler.source(program))
        key = (text, program.precision, program.function.group)
        if key not in self._executables:
            if len(self._executables) >= _MOST_EXECUTABLES:
                del self._executables[next(iter(self._executables))]
            self._executables[key] = self._hardware.load(program)
        return self._executables[key]
