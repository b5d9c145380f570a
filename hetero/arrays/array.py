"""`ht.Array`: an array in a device's memory."""

import math
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hetero.arrays import exports, host_functions, transfers
from hetero.backends.locks import compiling
from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.runtime import registry
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.launch.interceptors import refuse_in_tape
from hetero.runtime.memory.storage import DeviceArgument, HostArray, Region, region_of
from hetero.runtime.memory.views import AdvancedIndexError, reshaped
from hetero.runtime.support import display, hints
from hetero.runtime.support.packings import paths_of
from hetero.runtime.support.torch_internals import untraced

_LATE: Any = object()  # marks a method that `hetero.functions.methods` adds, at its first use
_LARGEST_SHOWN = 1000
_ALL = slice(None)


class Array(DeviceArgument):
    """An array on a device. Make one with `ht.array`, `ht.empty`, `ht.zeros` or `ht.full`.

    It has NumPy's indexing, operators and common methods, which run on its device. The functions
    of `hetero.numpy` take it, and so do kernels.
    """

    __module__ = "hetero"
    __slots__ = ("__weakref__",)
    __hash__ = None  # type: ignore[assignment]

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _LATE
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _LATE
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = _LATE
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __matmul__ = __divmod__ = _LATE
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rmatmul__ = __rdivmod__ = _LATE
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = __imatmul__ = _LATE
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _LATE
    __neg__ = __pos__ = __abs__ = __invert__ = __array_ufunc__ = __array_namespace__ = _LATE
    _gather = _scatter = _store = _stop_gradient = _LATE
    to_device = astype = view = conj = conjugate = _LATE
    sum = prod = min = max = mean = std = var = any = all = argmin = argmax = _LATE
    cumsum = cumprod = clip = round = dot = trace = diagonal = nonzero = take = repeat = _LATE
    ravel = flatten = transpose = swapaxes = squeeze = sort = argsort = searchsorted = _LATE
    real = imag = mT = _LATE  # noqa: N815

    def __init__(self, region: Region) -> None:
        if not isinstance(region, Region):
            raise TypeError("make an array with ht.array(data), ht.empty, ht.zeros or ht.full.")
        self._region = region

    @property
    def shape(self) -> tuple[int, ...]:
        """Its length along each axis."""
        return self._region.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._region = region_of(self.reshape(shape, copy=False))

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
        return self.size * self.itemsize

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes."""
        return self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one element to the next, along each axis."""
        return region_of(self).strides

    @property
    def device(self) -> Device:
        """Where it is."""
        return self._region.device

    @property
    def layout(self) -> str | None:
        """How the device stores its records: "aos", "soa" or "aosoa". None for numbers."""
        return self._region.layout if self.dtype.names else None

    def with_layout(self, name: str) -> "Array":
        """A copy of its records in that layout, made on the device."""
        return Array(transfers.copied(region_of(self), self.dtype, self.device, name or ""))

    @property
    def T(self) -> "Array":  # noqa: N802
        """A view with the axes reversed."""
        region = region_of(self)
        return Array(region.like(region.dtype, region.shape[::-1], region.strides[::-1]))

    @untraced
    def numpy(self) -> HostArray:
        """A copy on the host. Waits for the launches that write it."""
        return copying.to_host(region_of(self))

    def tolist(self) -> Any:
        """Its elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        self[...] = value

    def copy(self, order: str = "C") -> "Array":
        """A copy on the same device."""
        if order == "F":
            return self.T.copy().T
        return Array(copying.duplicate(region_of(self), self.layout))

    def to(self, device: Device | str) -> "Array":
        """A copy on `device`, even if that is where it is."""
        return Array(transfers.copied(region_of(self), self.dtype, registry.device(device)))

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> "Array":
        """A view with another shape, or a copy where no view can have it and `copy` allows one."""
        wanted = shape[0] if len(shape) == 1 and type(shape[0]) is not int else shape
        if order == "A":
            order = "F" if region_of(self.T).is_dense and not region_of(self).is_dense else "C"
        if order != "C" or type(wanted) is not tuple or {*map(type, wanted)} - {int}:
            wanted = np.broadcast_to(False, self.shape).reshape(wanted, order=order).shape  # type: ignore[call-overload]
        if order == "F":
            return self.T.reshape(wanted[::-1], copy=copy).T
        region = region_of(self.copy() if copy else self)
        view = reshaped(region.shape, region.strides, region.dtype.itemsize, *wanted)
        if view:
            return Array(region.like(region.dtype, *view))
        if copy is not None:
            raise ValueError(f"this array's strides allow no view of shape {wanted}, only a copy.")
        return self.copy().reshape(wanted)

    @untraced
    def item(self, *index: Any) -> Any:
        """Its one element, or the one at an index, as a Python number."""
        if index:
            place = index[0] if len(index) == 1 else index
            return (self[place] if isinstance(place, tuple) else self.reshape(-1)[place]).item()
        if self.size != 1:
            raise ValueError(f"an array of shape {self.shape} is not one number. Use .numpy().")
        return (self.numpy() if self.dtype.names else copying.element(region_of(self))).item()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return Array(self._field(index))
        try:
            part = self._region.computed().part(index)
        except AdvancedIndexError:
            return self._gather(index)
        if part.shape or any(each is ... for each in _parts(index)):
            return Array(part)
        if scope.is_capturing or self._is_taped:
            return Array(part).copy()
        return _read_only_copy(part)[()] if part.dtype.names else copying.element(part)

    def __setitem__(self, index: Any, value: Any) -> None:
        place = self._region.computed()
        if index is not ... and not (type(index) is slice and index == _ALL and place.shape):
            try:
                place = self._field(index) if isinstance(index, str) else place.part(index)
            except AdvancedIndexError:
                self._scatter(index, value)
                return
        if type(value) is Array and type(value._region) is not Region:
            Array._store(place, value)
        else:
            transfers.assign(place, value)

    @property
    def _is_taped(self) -> bool:
        """Whether an element must stay on the device, so that its gradient is not lost."""
        return scope.tape is not None and self.dtype.kind not in "biu"

    def _field(self, name: str) -> Region:
        paths = paths_of(self.dtype)
        if (name,) in paths:
            return region_of(self).fields[paths.index((name,))]
        if name in (self.dtype.names or ()):
            raise TypeError(f"field {name!r} holds records, which have no view. Use .numpy().")
        raise ValueError(f"an array of {self.dtype} has no field {name!r}.")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no len(), and cannot be iterated. Use .item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        rows = range(len(self))
        if self.ndim == 1 and not (scope.is_capturing or self._is_taped):
            return iter(_read_only_copy(region_of(self)))
        return map(self.__getitem__, rows)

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
        refuse_in_tape("a copy of floats to the host, as NumPy makes,", region_of(self))
        return np.asarray(self.numpy(), dtype)

    def __array_function__(
        self, function: Any, types: object, arguments: Any, keywords: Any
    ) -> Any:
        return host_functions.call(function, arguments, keywords)

    def __copy__(self) -> "Array":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "Array":
        return self.copy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.dlpack_device(region_of(self))

    @untraced
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return exports.capsule(region_of(self), stream, max_version, dl_device, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exports.cuda_array_interface(region_of(self))

    def __str__(self) -> str:
        return repr(self) if self.shape or scope.is_capturing else str(self.numpy()[()])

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
            copying.download(host, region_of(self))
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


class _LateMethod:
    """Loads the real methods, which replace it. So `import hetero` need not wait for them."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, array: Array | None, kind: type) -> Any:
        with compiling:  # a fork waits for it, and so finds no module half imported
            import_module("hetero.functions.methods")
        return getattr(kind if array is None else array, self._name)


LATE_METHODS = [name for name, value in vars(Array).items() if value is _LATE]
for _name in LATE_METHODS:
    setattr(Array, _name, _LateMethod(_name))

hints.add_to(Array, "a ht.Array", hints.OF_ARRAY)
