"""An OpenCL device: what it is, its memory, and the building of programs for it."""

import itertools
import threading
import warnings
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from hetero.backends.interface import Bytes, Executable, Facts, Hardware, Memory, Queue
from hetero.backends.opencl.compiler import OpenCLCompiler
from hetero.backends.opencl.guard import guard
from hetero.backends.opencl.queue import OpenCLExecutable, OpenCLQueue
from hetero.caching import cached_property
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.opencl import emit_opencl
from hetero.compiler.codegen.opencl_numbers import type_name
from hetero.compiler.ir.types import type_of
from hetero.compiler.program import Program
from hetero.language.errors import DeviceError

_CURE = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU (`apt install pocl-opencl-icd` on "
    "Debian and Ubuntu)."
)
_PROBE = "kernel void probe(global float *x) { x[get_global_id(0)] *= 2; }"
_ROUNDS_DIVISION = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
_EXACT = _ROUNDS_DIVISION | cl.device_fp_config.DENORM

# Buffers have no addresses, so each is given its own stretch of made-up ones.
_STRETCH = 2**42
_stretches = itertools.count()


class _Buffer(cl.Buffer):
    """Equal only to itself: a driver may give a freed buffer's handle to the next one."""

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


def discover() -> list[Hardware]:
    try:
        platforms = dict.fromkeys(cl.get_platforms())  # a driver may be registered twice
    except cl.Error as error:
        raise DeviceError(f"no OpenCL driver was found ({error}). {_CURE}") from None
    found: list[Hardware] = [
        OpenCLDevice(each) for platform in platforms for each in _devices(platform)
    ]
    if not found:
        raise DeviceError(f"the OpenCL drivers list no device. {_CURE}")
    return found


def _devices(platform: cl.Platform) -> list[cl.Device]:
    try:
        return [
            each for each in platform.get_devices() if each.available and each.compiler_available
        ]
    except cl.Error:  # one broken driver must not hide the others
        return []


@cache
def _context(platform: cl.Platform) -> cl.Context:
    return cl.Context(_devices(platform))


def _identity(device: cl.Device) -> str:
    if not device.type & cl.device_type.GPU and device.type & cl.device_type.CPU:
        return "cpu"
    if "cl_nv_device_attribute_query" in device.extensions:
        return f"nvidia {device.pci_domain_id_nv}:{device.pci_bus_id_nv}"
    return f"opencl {device.int_ptr}"


def _lanes(device: cl.Device) -> int:
    return max(device.native_vector_width_float, 4) if _identity(device) == "cpu" else 0


class OpenCLDevice(Hardware):
    def __init__(self, device: cl.Device) -> None:
        self._device = device
        is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
        self.compiler = OpenCLCompiler(
            is_gpu=is_gpu,
            lanes=_lanes(device),
            is_nvidia=_identity(device).startswith("nvidia") and device.address_bits == 64,
        )
        self._allocating = threading.Lock()  # NVIDIA's driver crashes if two threads do it at once
        self.facts = Facts(
            device.name.strip(),
            _identity(device),
            memory=device.global_mem_size,
            largest_allocation=device.max_mem_alloc_size,
            local_memory=device.local_mem_size,
            max_group_size=device.max_work_group_size,
            is_gpu=is_gpu,
            supports_float64="cl_khr_fp64" in device.extensions,
            supports_exact=device.single_fp_config & _EXACT == _EXACT,
            argument_bytes=device.max_parameter_size,
        )

    @cached_property
    def _context(self) -> cl.Context:
        return _context(self._device.platform)

    @cached_property
    def _housekeeping(self) -> cl.CommandQueue:
        return cl.CommandQueue(self._context, self._device)

    @cached_property
    def _defect(self) -> str | None:
        """A driver may list a device, and then fail to build anything for it."""
        try:
            self._build(_PROBE, [])
        except cl.Error as error:
            return (
                f"the OpenCL driver cannot build for {self.facts.model}: {error} Update the driver."
            )
        return None

    def preferred_width(self, dtype: np.dtype[Any]) -> int:
        name = type_name(type_of(dtype)).removeprefix("u").replace("bool", "char")
        with guard:
            width: int = getattr(self._device, f"preferred_vector_width_{name}")
        return max(1, min(16, width // (2 if dtype.kind == "c" else 1)))

    def allocate(self, nbytes: int) -> Memory:
        with guard, self._allocating:
            buffer = _Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            if self.facts.is_gpu:  # or a lack of room would only show when it is first used
                flags = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self._housekeeping, [buffer], flags=flags).wait()
        return Memory(buffer, (next(_stretches) % 2**20 + 1) * _STRETCH, nbytes)

    def free(self, memory: Memory) -> None:
        if not guard.is_forked:
            memory.handle.release()

    def allocate_pinned(self, nbytes: int) -> Bytes:
        with guard, self._allocating:
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            flags: Any = cl.map_flags.READ | cl.map_flags.WRITE
            mapped: Bytes = cl.enqueue_map_buffer(
                self._housekeeping, buffer, flags, 0, (nbytes,), np.dtype(np.uint8)
            )[0]
        return mapped

    def new_queue(self) -> Queue:
        with guard:
            return OpenCLQueue(cl.CommandQueue(self._context, self._device))

    def load(self, program: Program) -> Executable:
        text, entry, extensions = emit_opencl(program)
        with guard:
            if missing := [each for each in extensions if each not in self._device.extensions]:
                raise DeviceError(
                    f"`{program.function.name}` needs {' and '.join(missing)}, which "
                    f"{self.facts.model} lacks. Use 32-bit arrays, or another device."
                )
            options = []
            if program.precision != "fast" and self._device.single_fp_config & _ROUNDS_DIVISION:
                options.append("-cl-fp32-correctly-rounded-divide-sqrt")
            kernel = cl.Kernel(self._build(without_comments(text), options), entry)
            return OpenCLExecutable(self._device, program, kernel)

    def startup_seconds(self) -> float:
        return 0.3 + 0.5 * ("_context" not in vars(self))

    def check_usable(self) -> None:
        with guard:
            if self._defect:
                raise DeviceError(self._defect)

    def _build(self, text: str, options: list[str]) -> cl.Program:
        with warnings.catch_warnings(action="ignore"):  # about code that the user never wrote
            program = cl.Program(self._context, text)
            program.build(["-cl-std=CL1.2", "-w", *options], [self._device])
        return program
