"""Write a kernel once, in plain Python, and run it on the CPU, on CUDA and on OpenCL."""

from pkgutil import resolve_name as _resolve_name
from typing import TYPE_CHECKING as _TYPE_CHECKING

import hetero.arrays.saved as _saved  # noqa: F401  (makes arrays pickle)
from hetero import random
from hetero.arrays.array import Array
from hetero.arrays.creation import array, empty, full, pinned, zeros
from hetero.arrays.transfers import copy
from hetero.backends.locks import compiling as _compiling
from hetero.compiler import settings as _settings
from hetero.language.atomics import (
    atomic_add,
    atomic_and,
    atomic_compare_exchange,
    atomic_exchange,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xor,
)
from hetero.language.errors import CompileError, DebugError, DeviceError, Error, KernelWarning
from hetero.language.gradients import stop_gradient
from hetero.language.groups import (
    barrier,
    group_count,
    group_id,
    group_max,
    group_min,
    group_scan,
    group_size,
    group_sum,
    local_array,
    local_id,
    private_array,
)
from hetero.language.ids import global_id, global_size
from hetero.language.vectors import vector
from hetero.runtime.device.devices import Device
from hetero.runtime.dtypes import round_up
from hetero.runtime.kernel import kernel
from hetero.runtime.registry import current_device, device, devices, synchronize
from hetero.runtime.streams import Event, Stream
from hetero.runtime.support import hints as _hints

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "DebugError",
    "Device",
    "DeviceError",
    "Error",
    "Event",
    "Graph",
    "KernelWarning",
    "List",
    "Stream",
    "array",
    "atomic_add",
    "atomic_and",
    "atomic_compare_exchange",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "barrier",
    "capture",
    "copy",
    "current_device",
    "debug",
    "device",
    "devices",
    "empty",
    "full",
    "global_id",
    "global_size",
    "group_count",
    "group_id",
    "group_max",
    "group_min",
    "group_scan",
    "group_size",
    "group_sum",
    "imap",
    "kernel",
    "layout",
    "linalg",
    "local_array",
    "local_id",
    "pinned",
    "private_array",
    "profile",
    "random",
    "reduce",
    "round_up",
    "scan",
    "spread",
    "stop_gradient",
    "synchronize",
    "tape",
    "vector",
    "zeros",
]


# Imported at first use, so that a script which needs none of them does not wait for them.
_LATE = {
    "Graph": "hetero.graphs.graph:Graph",
    "List": "hetero.lists.list:List",
    "capture": "hetero.graphs.graph:capture",
    "debug": "hetero.debugging.debugger:debug",
    "imap": "hetero.spreading.imap:imap",
    "layout": "hetero.layout:",
    "linalg": "hetero.linalg:",
    "numpy": "hetero.numpy:",  # not in `__all__`, where it would hide NumPy
    "profile": "hetero.profiling.report:profile",
    "reduce": "hetero.arrays.reductions:reduce",
    "scan": "hetero.arrays.reductions:scan",
    "spread": "hetero.spreading.run:spread",
    "tape": "hetero.gradients.tape:tape",
}

if _TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any name
    from hetero import layout, linalg
    from hetero.arrays.reductions import reduce, scan
    from hetero.debugging.debugger import debug
    from hetero.gradients.tape import tape
    from hetero.graphs.graph import Graph, capture
    from hetero.lists.list import List
    from hetero.profiling.report import profile
    from hetero.spreading.imap import imap
    from hetero.spreading.run import spread
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise _hints.missing("hetero", name, _hints.OF_PACKAGE)
        with _compiling:  # a fork waits for it, and so finds no module half imported
            return globals().setdefault(name, _resolve_name(_LATE[name]))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})


if _settings.is_set(_settings.DEBUG):
    _resolve_name("hetero.debugging.debugger:debug_all_threads")()
