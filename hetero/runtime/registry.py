"""Finds devices. A backend is loaded, and its driver touched, only when it is asked for."""

import copyreg
import importlib
import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from hetero.backends.interface import Compiler
from hetero.backends.interrupts import deferring_interrupts
from hetero.backends.locks import compiling
from hetero.language.errors import DeviceError
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.support.torch_internals import untraced

BACKENDS = ("cpu", "cuda", "opencl")  # if two can use the same hardware, the earlier is preferred
VARIABLE = "HETERO_DEVICE"


class _Found(NamedTuple):
    devices: list[Device]
    problem: str = ""


_found: dict[str, _Found] = {}
_named: dict[str, Device] = {}  # what each name has stood for


def devices(backend: str | None = None) -> list[Device]:
    """Every usable device, or those of one backend: "cpu", "cuda" or "opencl"."""
    backends = BACKENDS if backend is None else [backend_named(backend)]
    return [each for name in backends for each in _discover(name).devices if not _defect(each)]


def device(name: str | Device) -> Device:
    """The device called "cpu", "cuda:0" or "opencl:1"; "cuda" and "opencl" give the first.

    Raises `DeviceError`, with the reason and the cure, if there is none.
    """
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise TypeError(f'device must be a ht.Device or a name such as "cpu", not {name!r}.')
    if (chosen := _named.get(name)) and not _defect(chosen):
        return chosen
    backend, colon, number = (part.strip() for part in name.lower().partition(":"))
    if backend not in BACKENDS or (colon and not number.isdecimal()):
        raise DeviceError(
            f'there is no device {name!r}. Names are like "cpu", "cuda:0" and "opencl:1".'
        )
    listed, problem = _discover(backend)
    if problem or int(number or 0) >= len(listed):
        problem = problem or f"there is only {', '.join(map(str, listed))}. Name one of those."
        raise DeviceError(f"there is no device {name!r}: {problem}")
    chosen = listed[int(number)] if colon else min(listed, key=lambda each: bool(_defect(each)))
    state_of(chosen).hardware.check_usable()
    _named[name] = chosen
    return chosen


def current_device() -> Device | None:
    """The device of this thread's innermost `with`, else that of HETERO_DEVICE, else None."""
    if scope.device or not (name := os.environ.get(VARIABLE, "").strip()):
        return scope.device
    try:
        return device(name)
    except DeviceError as error:
        raise DeviceError(f"{VARIABLE} is set, but {error}") from None


@untraced
def synchronize() -> None:
    """Wait for all work on all devices, and raise any failure of that work."""
    for found in list(_found.values()):
        for each in found.devices:
            if (state_of(each).streams or scope.pending) and not _defect(each):
                each.synchronize()


def gpus() -> Iterator[Device]:
    """Yield each usable GPU once, under its best backend. Backends are started as needed."""
    seen = set()
    for backend in BACKENDS:
        for each in _discover(backend).devices:
            properties = state_of(each).properties
            if properties.is_gpu and properties.identity not in seen and not _defect(each):
                seen.add(properties.identity)
                yield each


def physical_devices() -> list[Device]:
    """Each piece of hardware once, under its best backend."""
    best: dict[str, Device] = {}
    for each in devices():
        best.setdefault(state_of(each).properties.identity, each)
    return list(best.values())


def device_or_default(name: str | Device | None) -> Device:
    """The named device, or else the one on which a new array goes by default.

    The choice ignores the array's dtype, so that arrays which are used together land together.
    It therefore passes over a GPU without float64, which is the default dtype.
    """
    if name is not None:
        return device(name)
    able = (each for each in gpus() if each.supports_float64)
    return current_device() or next(able, None) or device("cpu")


def has_looked_for_gpus() -> bool:
    return len(_found) == len(BACKENDS) or any(
        state_of(each).properties.is_gpu
        for found in list(_found.values())
        for each in found.devices
    )


def problems(backend: str) -> list[str]:
    """Why a backend, or some of its devices, cannot be used."""
    found = _discover(backend)
    return list(filter(None, [found.problem, *map(_defect, found.devices)]))


def backend_named(name: object) -> str:
    if not isinstance(name, str) or name.strip().lower() not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {name!r}.")
    return name.strip().lower()


@cache
def compiler_without_hardware(backend: str) -> Compiler:
    compiler: Compiler = importlib.import_module(f"hetero.backends.{backend}").compiler()
    return compiler


def _discover(backend: str) -> _Found:
    if backend not in _found:
        with compiling:
            _found[backend] = _found.get(backend) or _look_for(backend)
    return _found[backend]


@deferring_interrupts()
def _look_for(backend: str) -> _Found:
    try:
        listed = importlib.import_module(f"hetero.backends.{backend}").discover()
    except DeviceError as error:
        return _Found([], str(error))
    except Exception as error:  # a broken driver can raise anything, and must not stop the others
        return _Found(
            [], f"the {backend} backend is broken ({error!r}). Reinstall its driver and packages."
        )
    names = [
        backend if backend == "cpu" else f"{backend}:{number}" for number in range(len(listed))
    ]
    return _Found(list(map(Device, names, listed)), "" if listed else "its driver lists no device.")


def _defect(candidate: Device) -> str:
    try:
        state_of(candidate).hardware.check_usable()
    except DeviceError as error:
        return str(error)
    return ""


device.__module__ = "hetero"  # pickles name it
copyreg.pickle(Device, lambda each: (device, (each.name,)))
