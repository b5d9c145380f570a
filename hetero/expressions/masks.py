"""Reads and writes the elements that a mask selects. Counting them waits for the device."""

from collections.abc import Collection
from typing import Any

import numpy as np

from hetero.arrays import creation
from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import lent, refuse_devices
from hetero.expressions.conversion import BOOL, INDEX
from hetero.primitives import masking
from hetero.runtime.device.deferred import UNCAPTURED
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.memory.storage import Region, Storage, region_of

_BYTE = np.dtype(np.uint8)


class _LastMask:
    """Keeps the counts of the last mask, since `a[mask] = a[mask] + b[mask]` needs them thrice.

    It passes for a deferred result that reads the mask, so it hears of any write to that.
    """

    number, shape = -1, None

    def __init__(self, device: Device) -> None:
        self.device = device
        self._known: tuple[Region, masking.MaskCounts] | None = None

    def counts_of(self, mask: Array) -> masking.MaskCounts:
        with state_of(self.device).evaluating:
            region = region_of(mask)
            if self._known and self._known[0] is region:
                return self._known[1]
            counts = masking.counted(_flat(mask.view(_BYTE)))
            if not region.storage.is_shared:
                self._known, region.storage.is_read_later = (region, counts), True
                UNCAPTURED.add(self)
            return counts

    def reads(self, storages: Collection[Storage]) -> bool:
        return self._known is not None and self._known[0].storage in storages

    def give_up(self, failure: Exception) -> None:
        self.computed()

    def computed(self) -> None:
        with state_of(self.device).evaluating:
            self._known = None
            UNCAPTURED.discard(self)


_last: dict[Device, _LastMask] = {}


def _flat(x: Array) -> Region:
    return region_of(x if x.ndim == 1 else x.reshape(-1))


def _counts(mask: Array, device: Device) -> masking.MaskCounts | None:
    refuse_in_capture(
        "a result whose length depends on the data, such as a[mask],",
        "Use where(mask, a, 0), or assign one number: a[mask] = 0.",
    )
    if mask.device is not device:
        refuse_devices(device, mask.device)
    if device not in _last:
        _last.setdefault(device, _LastMask(device))
    return _last[device].counts_of(mask) if mask.size else None


def packed(mask: Array, x: Array | None) -> Array:
    """The elements of `x` where a mask of its shape is true, or with no `x`, their positions."""
    counts = _counts(mask, device := (mask if x is None else x).device)
    result = creation.empty(counts.total if counts else 0, INDEX if x is None else x.dtype, device)
    if counts:
        way, source = (masking.NUMBER, None) if x is None else (masking.PACK, _flat(x))
        masking.move(way, counts, region_of(result), source)
    return result


def unpack(x: Array, mask: Array, values: Array) -> bool:
    """Do `x[mask] = values`, if those are a vector with one for each. Return whether they are."""
    counts = _counts(mask, x.device)
    if not counts or values.shape != (counts.total,) or not (x.ndim == 1 or region_of(x).is_dense):
        return False
    masking.move(masking.UNPACK, counts, region_of(values), _flat(x))
    return True


def flatnonzero(a: Any) -> Array:
    a = conversion.asarray(a)
    return packed(a if a.dtype == BOOL else conversion.astype(lent(a), BOOL), None)
