"""`ht.Array`: an array in a device's memory."""

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from hetero.arrays import exports, transfers
from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.runtime import registry
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.memory.storage import DeviceArgument, HostArray, Region
from hetero.runtime.memory.views import reshaped
from hetero.runtime.support import display, hints
from hetero.runtime.support.packings import paths_of

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs invert"
_LARGEST_SHOWN = 1000
_ALL = slice(None)


class Array(DeviceArgument):
    """An array on a device. Make one with `ht.array`, `ht.empty`, `ht.zeros` or `ht.full`.

    It has NumPy's basic indexing, but no arithmetic: write a kernel, or hand it to CuPy or
    PyTorch, which can use the same memory.
    """

    __module__ = "hetero"
    __slots__ = ("__weakref__",)
    __array_ufunc__ = None  # without this, NumPy's ufuncs would silently work on a copy
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, region: Region) -> None:
        if not isinstance(region, Region):
            raise TypeError("make an array with ht.array(data), ht.empty, ht.zeros or ht.full.")
        self._region = region

    @property
    def shape(self) -> tuple[int, ...]:
        """Its length along each axis."""
        return self._region.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its elements."""
        return self._region.dtype

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self._region.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that its elements take."""
        return self._region.nbytes

    @property
    def device(self) -> Device:
        """Where it is."""
        return self._region.device

    @property
    def layout(self) -> str | None:
        """How the device stores its records: "aos", "soa" or "aosoa". None for numbers."""
        return self._region.layout

    def with_layout(self, name: str) -> "Array":
        """A copy of its records in that layout, made on the device."""
        return Array(transfers.copied(self._region, self.dtype, self.device, name or ""))

    @property
    def T(self) -> "Array":  # noqa: N802
        """A view with the axes reversed."""
        region = self._region
        return Array(region.like(region.dtype, region.shape[::-1], region.strides[::-1]))

    def numpy(self) -> HostArray:
        """A copy on the host. Waits for the launches that write it."""
        return copying.to_host(self._region)

    def copy(self) -> "Array":
        """A copy on the same device."""
        return Array(copying.duplicate(self._region, self.layout))

    def to(self, device: Device | str) -> "Array":
        """A copy on `device`, even if that is where it is."""
        return Array(transfers.copied(self._region, self.dtype, registry.device(device)))

    def reshape(self, *shape: Any) -> "Array":
        """A view with another shape. Raises `ValueError` where only a copy could have it."""
        region = self._region
        wanted = shape[0] if len(shape) == 1 and type(shape[0]) is not int else shape
        try:
            view = reshaped(region.shape, region.strides, region.dtype.itemsize, *wanted)
        except TypeError:  # a list or an array is no key for a cache, and None is no shape at all
            wanted = np.broadcast_to(False, region.shape).reshape(wanted).shape
            view = reshaped(region.shape, region.strides, region.dtype.itemsize, *wanted)
        return Array(region.like(region.dtype, *view))

    def item(self) -> Any:
        """Its one element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number. Use .numpy().")
        return self.numpy().item()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return Array(self._field(index))
        part = self._region.part(index)
        if part.shape or any(each is ... for each in _parts(index)):
            return Array(part)
        return _read_only_copy(part)[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        place = self._region
        if index is not ... and not (type(index) is slice and index == _ALL and place.shape):
            place = self._field(index) if isinstance(index, str) else place.part(index)
        transfers.assign(place, value)

    def _field(self, name: str) -> Region:
        paths = paths_of(self.dtype)
        if (name,) in paths:
            return self._region.fields[paths.index((name,))]
        if name in (self.dtype.names or ()):
            raise TypeError(f"field {name!r} holds records, which have no view. Use .numpy().")
        raise ValueError(f"an array of {self.dtype} has no field {name!r}.")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no len(), and cannot be iterated. Use .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        rows = range(len(self))
        return (
            iter(_read_only_copy(self._region)) if self.ndim == 1 else map(self.__getitem__, rows)
        )

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(
                f"only a 0-d array of integers can stand for an int, not one of shape {self.shape} "
                f"and type {self.dtype}."
            )
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    # Without these, `math` would go through a float, which cannot hold every int64.
    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> int:
        number: float = self.item()
        return math.floor(number)

    def __ceil__(self) -> int:
        number: float = self.item()
        return math.ceil(number)

    def __format__(self, spec: str) -> str:
        if not spec and (self.shape or scope.is_capturing):
            return str(self)
        if self.size != 1:
            raise TypeError(
                f"the format {spec!r} is for one number, not an array of shape {self.shape}. "
                "Format the elements of its .numpy()."
            )
        return format(self.item(), spec)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a ht.Array always has to be copied to become a NumPy array.")
        return np.asarray(self.numpy(), dtype)

    def __copy__(self) -> "Array":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "Array":
        return self.copy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.dlpack_device(self._region)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return exports.capsule(self._region, stream, max_version, dl_device, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exports.cuda_array_interface(self._region)

    def __repr__(self) -> str:
        values = self._values().replace("\n", "\n" + " " * len("hetero.Array("))
        facts = f"shape={self.shape}, dtype={self.dtype}, device='{self.device}'"
        facts += f", layout='{self.layout}'" if self.layout else ""
        return f"hetero.Array({values}, {facts})"

    def _repr_html_(self) -> str:
        rows = {"shape": self.shape, "dtype": self.dtype, "size": display.size(self.nbytes)}
        rows |= {"layout": self.layout} if self.layout else {}
        return display.table(f"Array on {self.device}", rows | {"values": self._values()})

    def _values(self) -> str:
        """The elements as text. A kernel's failure is not raised here, but by the next wait."""
        if self.size > _LARGEST_SHOWN or scope.is_capturing:
            return "..."
        host = np.empty(self.shape, self.dtype)
        try:
            copying.download(host, self._region)
            state_of(self.device).stream.drain()
        except DeviceError:
            return "<unreadable>"
        return np.array2string(host, separator=", ")


def _read_only_copy(region: Region) -> HostArray:
    """Copy to the host, read-only: its records look like views, but stores would be lost."""
    host = copying.to_host(region)
    host.flags.writeable = False
    return host


def _parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _no_arithmetic(*operands: object) -> NoReturn:
    raise TypeError(
        "a ht.Array has no arithmetic or comparisons. Write a kernel, use .numpy(), or give it to "
        "CuPy or PyTorch, which can work on the same memory."
    )


for _name in (
    *_OPERATORS.split(),
    *(f"r{each}" for each in _OPERATORS.split()),
    *_OTHER_OPERATORS.split(),
):
    setattr(Array, f"__{_name}__", _no_arithmetic)

hints.add_to(Array, "a ht.Array", hints.OF_ARRAY)
