"""Write a kernel once, in plain Python, and run it on the CPU, on CUDA and on OpenCL."""

import hetero.arrays.saved as _saved  # noqa: F401  (makes arrays pickle)
from hetero import layout
from hetero.arrays.array import Array
from hetero.arrays.creation import array, empty, full, pinned, zeros
from hetero.arrays.transfers import copy
from hetero.language.errors import CompileError, DeviceError, Error, KernelWarning
from hetero.language.ids import global_id, global_size
from hetero.runtime.devices import Device
from hetero.runtime.kernel import kernel
from hetero.runtime.registry import current_device, device, devices, synchronize
from hetero.runtime.streams import Event

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CompileError",
    "Device",
    "DeviceError",
    "Error",
    "Event",
    "KernelWarning",
    "array",
    "copy",
    "current_device",
    "device",
    "devices",
    "empty",
    "full",
    "global_id",
    "global_size",
    "kernel",
    "layout",
    "pinned",
    "synchronize",
    "zeros",
]
