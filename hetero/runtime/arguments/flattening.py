"""Takes a launch's arguments apart, into their types and a flat list of arrays and numbers."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetero.compiler import signature as types
from hetero.compiler.ir.nodes import LONGEST_AXIS
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import ArgumentType, input_key
from hetero.language.errors import CompileError, shortened
from hetero.runtime.arguments import foreign
from hetero.runtime.arguments.lists import ListArgument, ListBuffers, ListParameter, state_of_list
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import DeviceArgument, HostArray, Region, region_of
from hetero.runtime.support import display, hints
from hetero.runtime.support.packings import host_fields, paths_of

AnyArray = HostArray | Region

_PYTHON_NUMBERS: dict[type, types.NumberType] = {
    bool: types.PYTHON_BOOL,
    int: types.PYTHON_INT,
    float: types.PYTHON_FLOAT,
    complex: types.PYTHON_COMPLEX,
}


class Arguments:
    """The arguments of a launch, flattened into arrays and numbers, which are called leaves.

    Leaves are numbered from left to right. In `kernel[n](a, (b, 2.0))`, `a` is leaf 0, `b` is leaf
    1 and `2.0` is leaf 2. Each field of an array of records is a leaf of its own.
    """

    def __init__(self, names: Sequence[str], values: Sequence[object]) -> None:
        self.given = tuple(values)
        self.names: list[str] = []  # the name of each leaf, for messages
        self.arrays: dict[int, AnyArray] = {}
        self.sizes: dict[str, Any] = {}  # lengths and scalars, which are the same on any device
        self.owners: dict[int, int] = {}  # for a field of records, the leaf of their first field
        self.has_foreign = False  # whether some argument is of a kind that stubs cannot check
        self.lists: list[Any] = []  # the `ListState` of each list
        self.list_parameters: list[ListParameter] = []
        self.list_leaves: set[int] = set()
        self.types = tuple(map(self._add_parameter, names, values))

    def _add_parameter(self, name: str, value: object) -> ArgumentType:
        if isinstance(value, tuple) and _is_too_long(value):
            raise CompileError(f"`{name}` is too long: {types.TOO_MANY_ITEMS}")
        try:
            return self._add(name, value)
        except TypeError as error:
            if name != "self":
                raise
            raise TypeError(f"{error} {hints.METHOD}") from None

    def _add(self, name: str, value: object) -> ArgumentType:
        if isinstance(value, ListArgument):
            state = state_of_list(value)
            self.lists += [state] * (state not in self.lists)
            value = state.placeholder(self.lists.index(state))
        if isinstance(value, ListBuffers):
            return self._add_list(name, value)
        if isinstance(value, tuple):
            items = [self._add(f"{name}[{place}]", item) for place, item in enumerate(value)]
            return types.TupleType(tuple(items), getattr(value, "_fields", ()))
        if isinstance(value, np.void) and value.dtype.names:
            value, self.has_foreign = np.broadcast_to(np.array(value), ()), True
        if isinstance(value, int | float | complex | np.generic):
            return self._add_number(name, value)
        if value is None or isinstance(value, types.STATIC_TYPES):
            return types.StaticType(value)
        self.has_foreign |= not isinstance(value, np.ndarray | DeviceArgument)
        array = as_array(value, f"`{name}`")
        dtype = element_type(array.dtype, f"`{name}`")
        if not dtype.names:
            return self._add_array(name, array)
        first = len(self.names)
        names = (name + "".join(f"[{each!r}]" for each in path) for path in paths_of(dtype))
        fields = tuple(map(self._add_array, names, fields_of(array)))
        self.owners |= dict.fromkeys(range(first, len(self.names)), first)
        return types.RecordType(dtype, len(array.shape), fields)

    def _add_list(self, name: str, buffers: ListBuffers) -> ArgumentType:
        if buffers.number < len(self.list_parameters):
            self.has_foreign = True
            return types.ListType(buffers.number, None)
        first = len(self.names)
        parts = types.TupleType(tuple(self._add(name, each) for each in buffers.parts), ())
        leaves, dtype = range(first, len(self.names)), buffers.parts[0].dtype
        self.list_parameters.append(ListParameter(name, dtype, len(buffers.parts) > 2, leaves))
        self.list_leaves.update(leaves)
        return types.ListType(buffers.number, parts)

    def _add_array(self, name: str, array: AnyArray) -> types.ArrayType:
        leaf = len(self.names)
        self.names.append(name)
        self.arrays[leaf] = array
        for axis, length in enumerate(array.shape):
            if length > LONGEST_AXIS:  # the compiler's proofs rely on it
                raise ValueError(
                    f"`{name}` has shape {array.shape}, but no length may be over 2**48."
                )
            self.sizes[input_key("shape", leaf, axis)] = length
        blocks = array.blocks if isinstance(array, Region) else None
        return types.ArrayType(types.canonical(array.dtype), len(array.shape), blocks)

    def _add_number(self, name: str, value: Any) -> ArgumentType:
        if isinstance(value, np.generic):
            type, value = types.NumberType(element_type(value.dtype, f"`{name}`")), value.item()
        else:
            python = next(each for each in _PYTHON_NUMBERS if isinstance(value, each))
            type, value = _PYTHON_NUMBERS[python], python(value)
        if type == types.PYTHON_INT and not INT64.holds(value, value):
            raise ValueError(
                f"`{name}` is {shortened(value)}, which does not fit int64. "
                "Pass a np.uint64 or a float."
            )
        leaf = len(self.names)
        self.names.append(name)
        self.sizes[input_key("scalar", leaf)] = value.real
        if type.kind == "c":
            self.sizes[input_key("imaginary", leaf)] = value.imag
        return type


def _is_too_long(items: tuple[Any, ...]) -> bool:
    """Whether nested tuples hold too many items. This stops early, so it is always quick."""
    waiting, count = [items], 0
    while waiting and (count := count + len(waiting[-1])) <= types.MOST_ITEMS:
        waiting += [each for each in waiting.pop() if isinstance(each, tuple)]
    return count > types.MOST_ITEMS


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply `change` to `value`, or if that is a tuple, to each item in it at any depth."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map_leaves(change, each) for each in value)
    return change(value)


def fields_of(records: AnyArray) -> tuple[AnyArray, ...]:
    return records.fields if isinstance(records, Region) else host_fields(np.asarray(records))


def is_masked(kind: type) -> bool:
    # `np.ma` would import that module, which is slow. If nobody has, there are no masked arrays.
    return "numpy.ma" in sys.modules and issubclass(kind, np.ma.MaskedArray)


def as_array(value: object, subject: str) -> AnyArray:
    if isinstance(value, DeviceArgument):
        return region_of(value)
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and is_masked(type(value)):
            raise TypeError(
                f"{subject} is a masked array. Pass its .filled(...), or its .data and .mask."
            )
        return np.asarray(value)
    if foreign.is_foreign(value):
        return foreign.borrow(value, subject)
    if isinstance(value, list | range) or hasattr(value, "__array__"):
        cure = (
            "Keep the values in an array, as after `values = np.array(values)`, so that you also "
            "see what a kernel writes. A few numbers can go in a tuple, and a ht.List can be "
            "appended to."
        )
    elif callable(value):
        cure = "Pass a plain Python function, with no decorator."
    else:
        cure = "Pass an array, a number, a tuple of those, or a plain function."
    raise TypeError(f"{subject} is {display.kind_of(value)}, which a kernel cannot take. {cure}")
