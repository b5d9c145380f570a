"""Hands an array to another library, as the array API standard and numba's interface say."""

from typing import Any

from hetero.primitives import copying
from hetero.runtime.arguments import dlpack
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import scope, state_of
from hetero.runtime.launch.interceptors import refuse_in_capture, refuse_in_tape
from hetero.runtime.memory.storage import Region

_NO_STREAM = -1  # DLPack's value for "do not synchronise with any stream"


def dlpack_device(region: Region) -> dlpack.DeviceId:
    place = state_of(region.device).properties.dlpack_device
    if place is None:
        raise BufferError(f"other libraries cannot see memory on {region.device}. Use .numpy().")
    if region.layout or region.blocks:
        raise BufferError("other libraries cannot see records. Give them a field's .copy().")
    return place


def capsule(
    region: Region,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: dlpack.DeviceId | None,
    copy: bool | None,
) -> object:
    if copy not in (None, True, False):
        raise TypeError(f"copy must be True, False or None, not {copy!r}.")
    if region.layout:
        raise BufferError("other libraries cannot see records. Give them a field's .copy().")
    refuse_in_tape("handing floats to another library", region)
    if (
        dl_device is not None
        and tuple(dl_device) != state_of(region.device).properties.dlpack_device
    ):
        _check_move(region, tuple(dl_device), copy)
        _check_stream(stream, dlpack.HOST)
        return dlpack.pack(copying.to_host(region), dlpack.HOST, max_version, is_copied=True)
    if copy:
        region = copying.duplicate(region, None)
    place = dlpack_device(region)
    _check_stream(stream, place)
    return dlpack.pack(_shared(region).outline(), place, max_version, is_copied=bool(copy))


def cuda_array_interface(region: Region) -> dict[str, Any]:
    if (state_of(region.device).properties.dlpack_device or dlpack.HOST)[0] != dlpack.CUDA:
        raise AttributeError(f"an array on {region.device} has no __cuda_array_interface__.")
    if region.layout or region.blocks:
        raise AttributeError("records have no __cuda_array_interface__. Use a field's .copy().")
    if region.dtype.name == "bfloat16":
        raise AttributeError("__cuda_array_interface__ cannot describe bfloat16. Use DLPack.")
    refuse_in_tape("handing floats to another library", region)
    return {
        "version": 3,
        "data": (_shared(region).address if region.nbytes else 0, False),
        "shape": region.shape,
        "strides": None if region.is_dense else region.strides,
        "typestr": region.dtype.str,
        "stream": None,
    }


def _check_move(region: Region, to: tuple[int, ...], copy: bool | None) -> None:
    if to != dlpack.HOST:
        raise BufferError(
            f"the array is on {region.device}, and can be exported there or to the CPU, but not to "
            f"DLPack's device {to}. Move it with .to(device)."
        )
    if copy is not None and not copy:
        raise BufferError(f"the array is on {region.device}, and only a copy can be on the CPU.")


def _check_stream(stream: Any, place: dlpack.DeviceId) -> None:
    """Check that `stream` is valid. It is not used, since all work ends before the export."""
    if stream is None:
        return
    if not isinstance(stream, int):
        raise TypeError(f"stream must be an int or None, not {stream!r}.")
    if place == dlpack.HOST and stream != _NO_STREAM:
        raise ValueError(f"the CPU has no streams, so stream must be None, not {stream}.")
    if stream < _NO_STREAM:
        raise ValueError(f"stream must be -1, or the number of a CUDA stream, not {stream}.")


def _shared(region: Region) -> Region:
    refuse_in_capture("handing an array to another library", "Do that outside the capture.")
    region.storage.is_shared = True
    deferred.before_write(scope.pending, [region.storage])
    state_of(region.device).stream.order((), [region.storage])
    state_of(region.device).stream.wait()
    return region
