"""An NVIDIA GPU, with its properties and its memory."""

import ctypes
import sys
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver

from hetero.backends.cuda.compiler import CudaCompiler
from hetero.backends.cuda.context import CudaContext, checked
from hetero.backends.cuda.install import INSTALL
from hetero.backends.cuda.queue import CudaExecutable, CudaQueue
from hetero.backends.interface import (
    Bytes,
    DeviceProperties,
    Executable,
    Hardware,
    Memory,
    Queue,
    forked_error,
    pci_identity,
)
from hetero.backends.llvm.staged_copy import ParallelCopier
from hetero.caching import cached_property
from hetero.compiler.program import Program
from hetero.language.errors import DeviceError

_DLPACK_CUDA = 2
_WIDEST_ACCESS = 16  # bytes


def discover(library: ctypes.CDLL) -> list[Hardware]:
    try:
        checked(driver.cuInit(0))
        version = checked(driver.cuDriverGetVersion())
    except (DeviceError, RuntimeError) as error:
        raise DeviceError(
            f"the NVIDIA driver does not start. {error} Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES. "
            'In a forked process, use multiprocessing.get_context("spawn") instead.'
        ) from None
    if version // 1000 < driver.CUDA_VERSION // 1000:
        raise DeviceError(
            f"the NVIDIA driver is for CUDA {version // 1000}. Update it, or {INSTALL}"
        )
    count = checked(driver.cuDeviceGetCount())
    return [Gpu(ordinal, library) for ordinal in range(count)]


class Gpu(Hardware):
    compiler: CudaCompiler

    def __init__(self, ordinal: int, library: ctypes.CDLL) -> None:
        self._ordinal = ordinal
        device = checked(driver.cuDeviceGet(ordinal))
        self._context = CudaContext(device, library)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(driver.cuDeviceGetAttribute(which, device)))

        capability = (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR"))
        self.compiler = CudaCompiler(capability, attribute("MULTIPROCESSOR_COUNT"))
        memory = checked(driver.cuDeviceTotalMem(device))
        address = map(attribute, ("PCI_DOMAIN_ID", "PCI_BUS_ID", "PCI_DEVICE_ID"))
        self.properties = DeviceProperties(
            checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
            identity=pci_identity(*address),
            memory=memory,
            largest_allocation=memory,
            local_memory=attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            max_group_size=attribute("MAX_THREADS_PER_BLOCK"),
            is_gpu=True,
            dlpack_device=(_DLPACK_CUDA, ordinal),
            warp_size=attribute("WARP_SIZE"),
        )

    @cached_property
    def _copier(self) -> ParallelCopier:
        context = self._context
        return ParallelCopier(
            self.allocate_pinned, lambda: int(context.new_event()), context.within
        )

    def preferred_width(self, dtype: np.dtype[Any]) -> int:
        return min(4, _WIDEST_ACCESS // dtype.itemsize)

    def allocate(self, nbytes: int) -> Memory:
        address = int(self._context.call(driver.cuMemAlloc, nbytes))
        return Memory(address, address, nbytes)

    def free(self, memory: Memory) -> None:
        self._context.release(driver.cuMemFree, memory.address)

    def allocate_pinned(self, nbytes: int) -> Bytes:
        address = int(
            self._context.call(driver.cuMemHostAlloc, nbytes, driver.CU_MEMHOSTALLOC_PORTABLE)
        )
        owner = (ctypes.c_uint8 * nbytes).from_address(address)
        weakref.finalize(owner, self._context.release, driver.cuMemFreeHost, address).atexit = False
        return np.frombuffer(memoryview(owner), np.uint8)

    def new_queue(self) -> Queue:
        return CudaQueue(self._context, self._copier)

    def borrowed_queue(self, handle: int) -> Queue:
        return CudaQueue(self._context, self._copier, handle)

    def load(self, program: Program) -> Executable:
        return CudaExecutable(self._context, program, self.compiler.cubin(program))

    def startup_seconds(self) -> float:
        has_compiler = "hetero.backends.cuda.build" in sys.modules
        return 0.2 + 0.5 * (not self._context.is_started) + 1.0 * (not has_compiler)

    def owns(self, address: int) -> bool:
        which = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        code, ordinal = driver.cuPointerGetAttribute(which, address)
        return bool(not code and ordinal == self._ordinal)

    def wait_for_other_libraries(self) -> None:
        self._context.call(driver.cuCtxSynchronize)

    def check_usable(self) -> None:
        if self._context.is_forked:
            raise forked_error("CUDA")
