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
    """For the devices of one driver, which are different GPUs even if it gives them one address."""
    seen: Counter[str] = Counter()
    for identity in map(_identity, devices):
        yield f"{identity} #{seen[identity]}" if seen[identity] and identity != CPU else identity
        seen[identity] += 1


def _identity(device: cl.Device) -> str:
    if device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU:
        return CPU
    for extension, ask in _ADDRESSES.items():
        with suppress(cl.Error):  # a driver may name an extension, and not know all its queries
            if extension in device.extensions and (address := ask(device)):
                return pci_identity(*address)
    return f"opencl {device.int_ptr}"


def _standard_address(device: cl.Device) -> tuple[int, ...]:
    address = (ctypes.c_uint32 * 4)()
    handle, size = ctypes.c_void_p(device.int_ptr), ctypes.c_size_t(ctypes.sizeof(address))
    status = loader().clGetDeviceInfo(handle, _PCI_BUS_INFO, size, address, None)
    return () if status else tuple(address)


def _nvidia_address(device: cl.Device) -> tuple[int, ...]:
    """The low three bits of its slot are the function, which CUDA does not tell."""
    domain = 0
    with suppress(cl.Error):  # drivers before CUDA 10.2 do not tell it
        domain = device.pci_domain_id_nv
    return domain, device.pci_bus_id_nv, device.pci_slot_id_nv >> 3


def _amd_address(device: cl.Device) -> tuple[int, ...]:
    """It has no domain, and its bytes are signed."""
    place = device.topology_amd
    if place.type != cl.device_topology_type_amd.PCIE:
        return ()
    return 0, place.bus % 256, place.device, place.function


_ADDRESSES = {
    "cl_khr_pci_bus_info": _standard_address,
    NVIDIA: _nvidia_address,
    "cl_amd_device_attribute_query": _amd_address,
}
