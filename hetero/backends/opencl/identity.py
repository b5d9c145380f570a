"""Tells which piece of hardware a device is, since several drivers may offer the same one."""

import ctypes
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import pyopencl as cl

from hetero.backends.interface import pci_identity
from hetero.backends.opencl.recording import loader

CPU = "cpu"
NVIDIA = "cl_nv_device_attribute_query"
_PCI_BUS_INFO = 0x410F  # CL_DEVICE_PCI_BUS_INFO_KHR, which pyopencl does not offer


def identities(devices: list[cl.Device]) -> Iterator[str]:
    """Yield an identity for each device of one driver.

    A driver never lists a GPU twice, so GPUs for which it gives the same address are numbered.
    """
    seen: Counter[str] = Counter()
    for identity in map(_identity, devices):
        yield f"{identity} #{seen[identity]}" if seen[identity] and identity != CPU else identity
        seen[identity] += 1


def _identity(device: cl.Device) -> str:
    if device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU:
        return CPU
    for extension, ask in _ADDRESSES.items():
        # A driver may list an extension without supporting all its queries.
        with suppress(cl.Error):
            if extension in device.extensions and (address := ask(device)):
                return pci_identity(*address)
    return f"opencl {device.int_ptr}"


def _standard_address(device: cl.Device) -> tuple[int, ...]:
    address = (ctypes.c_uint32 * 4)()
    handle, size = ctypes.c_void_p(device.int_ptr), ctypes.c_size_t(ctypes.sizeof(address))
    status = loader().clGetDeviceInfo(handle, _PCI_BUS_INFO, size, address, None)
    return () if status else tuple(address)


def _nvidia_address(device: cl.Device) -> tuple[int, ...]:
    """Ask NVIDIA's driver. The slot's low three bits are dropped, as CUDA does not report them."""
    domain = 0
    with suppress(cl.Error):  # Drivers older than CUDA 10.2 do not report the domain.
        domain = device.pci_domain_id_nv
    return domain, device.pci_bus_id_nv, device.pci_slot_id_nv >> 3


def _amd_address(device: cl.Device) -> tuple[int, ...]:
    """Ask AMD's driver, which reports no domain, and gives the bus as a signed byte."""
    place = device.topology_amd
    if place.type != cl.device_topology_type_amd.PCIE:
        return ()
    return 0, place.bus % 256, place.device, place.function


_ADDRESSES = {
    "cl_khr_pci_bus_info": _standard_address,
    NVIDIA: _nvidia_address,
    "cl_amd_device_attribute_query": _amd_address,
}
