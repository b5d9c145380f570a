"""An OpenCL device, with its properties and its memory. It also builds programs."""

import itertools
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import numpy as np
import pyopencl as cl

from hetero.backends.interface import Bytes, DeviceProperties, Executable, Hardware, Memory, Queue
from hetero.backends.opencl import caches
from hetero.backends.opencl.compiler import OpenCLCompiler
from hetero.backends.opencl.faults import faults_of
from hetero.backends.opencl.guard import guard
from hetero.backends.opencl.identity import CPU, NVIDIA, identities
from hetero.backends.opencl.queue import OpenCLExecutable, OpenCLQueue
from hetero.caching import cached_property
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.opencl_numbers import type_name
from hetero.compiler.ir.types import type_of
from hetero.compiler.program import Program
from hetero.language.errors import DeviceError

_CURE = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU (`apt install pocl-opencl-icd` on "
    "Debian and Ubuntu)."
)
_RUSTICL_CURE = (
    "Mesa's rusticl lists only the devices that RUSTICL_ENABLE names: set that to radeonsi for "
    "an AMD GPU, iris for an Intel GPU, or llvmpipe for the CPU."
)
# Every kernel has 64-bit integers, which embedded devices may lack.
_PROBE = "kernel void probe(global long *x) { x[get_global_id(0)] *= 2; }"
_USUAL_WARP_SIZE = 32
_ROUNDS_DIVISION = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT

# OpenCL buffers have no addresses, so each gets its own range of made-up ones, of this length.
_STRETCH = 2**42
_stretches = itertools.count()


class _OpenCLBuffer(cl.Buffer):
    """A buffer that equals only itself, since a driver may reuse the handle of a freed buffer."""

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


def discover() -> list[Hardware]:
    with caches.writable_caches():
        try:
            platforms = dict.fromkeys(cl.get_platforms())  # A driver may be registered twice.
        except cl.Error as error:
            raise DeviceError(f"no OpenCL driver was found ({error}). {_CURE}") from None
        found = [each for platform in platforms for each in _hardware(platform)]
    if not found:
        names = [platform.name for platform in platforms]
        cure = " ".join(filter(None, map(_cure_for_no_device, names))) or _CURE
        raise DeviceError(f"the OpenCL drivers ({', '.join(names)}) list no device. {cure}")
    return found


def _cure_for_no_device(platform: str) -> str | None:
    if platform == "Portable Computing Language":
        return caches.obstacle()
    return _RUSTICL_CURE if platform == "rusticl" else None


def _hardware(platform: cl.Platform) -> list[Hardware]:
    try:
        devices = _devices(platform)
        return list(map(OpenCLDevice, devices, identities(devices)))
    except cl.Error:  # One broken driver must not hide the others.
        return []


def _devices(platform: cl.Platform) -> list[cl.Device]:
    return [each for each in platform.get_devices() if each.available and each.compiler_available]


@cache
def _context(platform: cl.Platform) -> cl.Context:
    return cl.Context(_devices(platform))


@contextmanager
def _as_memory_error() -> Iterator[None]:
    """Raise `MemoryError` for OUT_OF_RESOURCES. Outside allocation it may mean a kernel's fault."""
    try:
        yield
    except cl.Error as error:
        if error.code == cl.status_code.OUT_OF_RESOURCES:
            raise MemoryError(f"the OpenCL driver reports: {error}") from None
        raise


def _warp_size(device: cl.Device) -> int:
    """Only NVIDIA's and AMD's drivers can be asked this before a kernel is built."""
    if NVIDIA in device.extensions:
        return cast(int, device.get_info(cl.device_info.WARP_SIZE_NV))
    if "cl_amd_device_attribute_query" in device.extensions and device.type & cl.device_type.GPU:
        return cast(int, device.get_info(cl.device_info.WAVEFRONT_WIDTH_AMD))
    return _USUAL_WARP_SIZE


class OpenCLDevice(Hardware):
    compiler: OpenCLCompiler

    def __init__(self, device: cl.Device, identity: str) -> None:
        self._device, self._is_cpu = device, identity == CPU
        is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
        has_float64 = "cl_khr_fp64" in device.extensions
        has_64_bit_atomics = "cl_khr_int64_base_atomics" in device.extensions
        has_subnormals = bool(device.single_fp_config & cl.device_fp_config.DENORM)
        rounds_division = bool(device.single_fp_config & _ROUNDS_DIVISION)
        faults = faults_of(device)
        self.compiler = OpenCLCompiler(
            is_gpu=is_gpu,
            lanes=max(device.native_vector_width_float, 4) if self._is_cpu else 0,
            is_nvidia=NVIDIA in device.extensions and device.address_bits == 64,
            multiprocessors=device.max_compute_units,
            largest_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            has_64_bit_atomics=has_64_bit_atomics,
            divides_in_float64=has_float64 and not rounds_division,
            reorders_sums=faults.reorders_sums,
            narrows_floats=faults.narrows_floats,
            cuts_loops=faults.cuts_loops,
        )
        self._allocating = threading.Lock()  # NVIDIA's driver crashes if two threads do it at once
        self.properties = DeviceProperties(
            device.name.strip(),
            identity,
            memory=device.global_mem_size,
            largest_allocation=device.max_mem_alloc_size,
            local_memory=device.local_mem_size,
            max_group_size=device.max_work_group_size,
            is_gpu=is_gpu,
            supports_float64=has_float64,
            supports_exact=has_subnormals and (rounds_division or has_float64),
            supports_64_bit_atomics=has_64_bit_atomics,
            argument_bytes=device.max_parameter_size,
            warp_size=_warp_size(device),
        )

    @cached_property
    def _context(self) -> cl.Context:
        return _context(self._device.platform)

    @cached_property
    def _housekeeping(self) -> cl.CommandQueue:
        return cl.CommandQueue(self._context, self._device)

    @cached_property
    def _defect(self) -> str | None:
        """The reason why the driver cannot build even a trivial kernel for this device, or None."""
        try:
            self._build(_PROBE, [])
        except cl.Error as error:
            model = self.properties.model
            return f"the OpenCL driver cannot build for {model}: {error} Update the driver."
        return None

    def preferred_width(self, dtype: np.dtype[Any]) -> int:
        name = type_name(type_of(dtype)).removeprefix("u").replace("bool", "char")
        with guard:
            width: int = getattr(self._device, f"preferred_vector_width_{name}")
        return max(1, min(16, width // (2 if dtype.kind == "c" else 1)))

    def allocate(self, nbytes: int) -> Memory:
        """Allocate a buffer, and make the driver find the memory for it now.

        Drivers otherwise wait until the first use, and PoCL then aborts the process if there is no
        room.
        """
        with guard, self._allocating, _as_memory_error():
            if self._is_cpu:
                buffer = _OpenCLBuffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            else:
                buffer = _OpenCLBuffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
                flags = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self._housekeeping, [buffer], flags=flags).wait()
        return Memory(buffer, (next(_stretches) % 2**20 + 1) * _STRETCH, nbytes)

    def free(self, memory: Memory) -> None:
        if not guard.is_forked:
            memory.handle.release()

    def allocate_pinned(self, nbytes: int) -> Bytes:
        with guard, self._allocating, _as_memory_error():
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
        text, entry, extensions = self.compiler.emit(program)
        with guard:
            if missing := [each for each in extensions if each not in self._device.extensions]:
                raise DeviceError(
                    f"`{program.function.name}` needs {' and '.join(missing)}, which "
                    f"{self.properties.model} lacks. Use 32-bit arrays, or another device."
                )
            options = []
            if program.precision != "fast" and self._device.single_fp_config & _ROUNDS_DIVISION:
                options.append("-cl-fp32-correctly-rounded-divide-sqrt")
            if program.most_registers and NVIDIA in self._device.extensions:
                options.append(f"-cl-nv-maxrregcount={program.most_registers}")
            built = self._build(without_comments(text), options)
            return OpenCLExecutable(self._device, program, built, entry)

    def startup_seconds(self) -> float:
        return 0.3 + 0.5 * ("_context" not in vars(self))

    def check_usable(self) -> None:
        with guard:
            if self._defect:
                raise DeviceError(self._defect)

    def _build(self, text: str, options: list[str]) -> cl.Program:
        # Any warning would be about code that the user never wrote.
        with warnings.catch_warnings(action="ignore"):
            program = cl.Program(self._context, text)
            program.build(["-cl-std=CL1.2", "-w", *options], [self._device], caches.stand_in())
        return program
