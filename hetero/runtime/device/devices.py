"""`ht.Device`, its internal state, and the current device and streams of each thread."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from numpy.typing import DTypeLike

from hetero.backends import forks
from hetero.backends.interface import Executable, Hardware
from hetero.backends.locks import compiling
from hetero.caching import cached_property
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.program import Program
from hetero.language.errors import Error
from hetero.runtime.device import deferred
from hetero.runtime.device.pool import Pool
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.dtypes import element_type
from hetero.runtime.support import display

_MOST_EXECUTABLES = 4096


class _Scope(threading.local):
    """What the enclosing `with` blocks of this thread have set."""

    device: "Device | None" = None
    # The current stream of each device.
    streams: "Mapping[Device, StreamState]" = MappingProxyType({})
    interceptor: Any = None  # an `Interceptor`, which takes over all launches
    is_capturing = False
    pending = deferred.UNCAPTURED
    debugger: Any = None  # that of `ht.debug`, which runs each launch with checks
    profiler: Any = None  # that of `ht.profile`, which times the work
    tape: Any = None  # that of `ht.tape`, which records the work
    is_watched = False  # there is one of those three, which a stub must then look at
    # This is `device` if none of the above is set, so a stub needs only one look-up.
    summary: object = None
    _outer: dict[str, Any]

    def enter(self, device: "Device | None", stream: StreamState | None = None) -> None:
        self._outer, self.device = vars(self).copy(), device
        if device and stream:
            self.streams = {**self.streams, device: stream}
        if not self.is_capturing:  # naming a device overrides a spread, but not a capture
            self.interceptor = None
        self.summary = self if self.streams or self.interceptor or self.is_watched else device

    @property
    def watchers(self) -> dict[str, Any]:
        """What a thread that works for this one gives to `enter_watched`."""
        return {"debugger": self.debugger, "profiler": self.profiler}

    def enter_watched(self, **watchers: Any) -> None:
        self._outer = vars(self).copy()
        vars(self).update(watchers)
        if self.debugger or self.profiler or self.tape:
            self.is_watched, self.summary = True, self

    def enter_interceptor(self, interceptor: object, *, is_capturing: bool = False) -> None:
        if self.tape and not is_capturing:
            raise Error("ht.spread cannot be inside a tape, since its work has no gradient.")
        self.enter(self.device)
        self.interceptor, self.is_capturing, self.summary = interceptor, is_capturing, self

    @classmethod
    def debug_all_threads(cls, debugger: object) -> None:
        cls.debugger, cls.is_watched, cls.summary = debugger, True, cls

    def leave_capture_for_now(self) -> None:
        """Until the next `leave`, work runs and is not recorded."""
        self.enter(self.device)
        self.interceptor, self.is_capturing, self.pending = None, False, deferred.UNCAPTURED

    def leave(self) -> None:
        outer = self._outer
        vars(self).clear()
        vars(self).update(outer)


scope = _Scope()


class Device:
    """A processor that runs kernels. Get one from `ht.device` or `ht.devices`.

    Inside `with device:`, this thread's launches and new arrays go to it.
    """

    __module__ = "hetero"

    def __init__(self, name: str, hardware: Hardware | None = None) -> None:
        if hardware is None:
            raise TypeError(f"get a device with ht.device({name!r}), in lower case.")
        self._name, self._state = name, DeviceState(self, name, hardware)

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
        return self._state.properties.model

    @property
    def memory(self) -> int:
        """Its memory, in bytes."""
        return self._state.properties.memory

    @property
    def local_memory(self) -> int:
        """The bytes that one group of work-items may share."""
        return self._state.properties.local_memory

    @property
    def max_group_size(self) -> int:
        """The most work-items in one group."""
        return self._state.properties.max_group_size

    @property
    def supports_float64(self) -> bool:
        """Whether it computes in double precision."""
        return self._state.properties.supports_float64

    def preferred_width(self, dtype: DTypeLike) -> int:
        """How many elements of `dtype` it likes to handle as one vector."""
        return self._state.hardware.preferred_width(element_type(dtype, "dtype"))

    def synchronize(self) -> None:
        """Wait for all work queued on it, and raise any failure of that work."""
        if not scope.is_capturing:
            deferred.finish(scope.pending, self)
        for stream in self._state.streams[1:]:  # a failure is raised only when all has ended
            stream.drain()
        for stream in self._state.streams:
            stream.synchronize()

    def __enter__(self) -> "Device":
        scope.enter(self)
        return self

    def __exit__(self, *exception: object) -> None:
        scope.leave()

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<hetero.Device {self._name}: {self.model}>"

    def _repr_html_(self) -> str:
        return display.table(f"Device {self._name}", description_of(self))


def description_of(device: Device) -> dict[str, object]:
    """The facts about a device that are shown to people."""
    return {
        "model": device.model,
        "memory": display.size(device.memory),
        "local memory": display.size(device.local_memory),
        "largest group": device.max_group_size,
        "float64": "yes" if device.supports_float64 else "no",
    }


class DeviceState:
    """The side of a device that only hetero sees. `state_of(device)` gives it."""

    def __init__(self, device: Device, name: str, hardware: Hardware) -> None:
        self._device, self.hardware, self.properties = device, hardware, hardware.properties
        self.has_pointers = hardware.compiler.target.has_pointers
        self.is_host = hardware.compiler.shares_host_memory
        self.pool = Pool(name, hardware)
        self.streams: list[StreamState] = []
        self.spare_streams: deque[StreamState] = deque()
        self._executables: dict[tuple[object, ...], Executable] = {}
        # A thread holds this while it queues a deferred result. Take it before `compiling`.
        self.evaluating = threading.RLock()
        forks.in_child(lambda: setattr(self, "evaluating", threading.RLock()))

    @cached_property
    def default_stream(self) -> StreamState:
        with compiling:  # two threads must not each get their own
            if "default_stream" not in vars(self):
                vars(self)["default_stream"] = self._new_stream()
            return self.default_stream

    @property
    def stream(self) -> StreamState:
        """The stream to which this thread's work on the device goes."""
        return scope.streams.get(self._device) or self.default_stream

    def take_stream(self) -> StreamState:
        """The state for a new `ht.Stream`: that of a dropped stream if one is idle, or a new one.

        These are never closed, so `synchronize` also finds the work of a dropped stream.
        """
        self.hardware.check_usable()
        for _ in range(len(self.spare_streams)):
            with suppress(IndexError):
                stream = self.spare_streams.popleft()
                if stream.is_at_rest:
                    return stream
                self.spare_streams.append(stream)
        return self._new_stream()

    def _new_stream(self) -> StreamState:
        self.streams.append(stream := StreamState(self.hardware, self.pool))
        return stream

    def load(self, program: Program) -> Executable:
        """Compile a program, or reuse one with the same code. The caller must hold `compiling`."""
        text = without_comments(self.hardware.compiler.source(program))
        key = (text, program.precision, program.function.group)
        if key not in self._executables:
            if len(self._executables) >= _MOST_EXECUTABLES:
                del self._executables[next(iter(self._executables))]
            self._executables[key] = self.hardware.load(program)
        return self._executables[key]


state_of: Callable[[Device], DeviceState] = attrgetter("_state")
