"""Questions about types and devices, as the array API standard asks them."""

from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.expressions.conversion import INDEX, usable
from hetero.runtime import registry
from hetero.runtime.device.devices import Device
from hetero.runtime.dtypes import MOST_ARRAY_AXES


def _type_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Array) else value


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*map(_type_of, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_type_of(from_), to, casting)


def finfo(dtype: Any) -> Any:
    return np.finfo(_type_of(dtype))


def iinfo(dtype: Any) -> Any:
    return np.iinfo(_type_of(dtype))


class _NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_ARRAY_AXES,
        }

    def default_device(self) -> Device:
        return registry.device_or_default(None)

    def devices(self) -> tuple[Device, ...]:
        return tuple(registry.devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        place = registry.device_or_default(device)
        floats = {"real floating": usable(float, place), "complex floating": usable(complex, place)}
        return floats | {"integral": INDEX, "indexing": INDEX}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        place = registry.device_or_default(device)
        every = (usable(each, place) for each in "?bhiqBHIQfdFD")
        return {each.name: each for each in every if kind is None or np.isdtype(each, kind)}


def __array_namespace_info__() -> _NamespaceInfo:  # noqa: N807
    return _NamespaceInfo()
