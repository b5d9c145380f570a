"""Takes a launch's arguments apart, into their types and a flat list of arrays and numbers."""

import copy
import enum
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from hetero.compiler import composites
from hetero.compiler import signature as types
from hetero.compiler.ir.nodes import LONGEST_AXIS
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import ArgumentType, input_key
from hetero.language.errors import CompileError, shortened
from hetero.runtime.arguments import foreign, stand_ins, tensors
from hetero.runtime.arguments.lists import ListArgument, ListBuffers, ListParameter, state_of_list
from hetero.runtime.device.devices import scope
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
        self._explicit: Arguments | None = None  # a cycle would keep the arrays alive for longer
        self.terminals: list[object] = []  # the arrays and numbers as they were given, in order
        # If they are not None, these stand for the kernel's captured arguments, which were read in
        # another process.
        self.supplied: tuple[object, ...] | None = None
        self.names: list[str] = []  # the name of each leaf, for messages
        self.arrays: dict[int, AnyArray] = {}
        self.sizes: dict[str, Any] = {}  # lengths and scalars, which are the same on any device
        self.owners: dict[int, int] = {}  # for a field of records, the leaf of their first field
        self.has_foreign = False  # whether some argument is of a kind that stubs cannot check
        self.tensors: dict[int, Any] = {}  # PyTorch's, for the leaves that are borrowed from one
        self.lists: list[Any] = []  # the `ListState` of each list
        self.list_parameters: list[ListParameter] = []
        self.list_leaves: set[int] = set()
        self._open: set[int] = set()  # the objects that are being taken apart
        self.types = tuple(map(self._add_parameter, names, values))

    @property
    def explicit(self) -> "Arguments":
        """The arguments without those that the kernel has captured."""
        return self._explicit or self

    def extended(self, name: str, value: object) -> "Arguments":
        """The same arguments and one more, which the kernel has captured."""
        twin, place = copy.copy(self), len(self.given) - len(self.explicit.given)
        twin._explicit = self.explicit
        for part, contents in vars(self).items():
            if isinstance(contents, list | dict | set):
                setattr(twin, part, contents.copy())
        if self.supplied is not None and place < len(self.supplied):
            value = self.supplied[place]
        twin.given, twin.types = (*self.given, value), (*self.types, twin._add_whole(name, value))
        if len(twin.lists) > len(self.lists):
            raise TypeError(f"`{name}` has a ht.List, which a kernel takes only as an argument.")
        return twin

    def _add_parameter(self, name: str, value: object) -> ArgumentType:
        try:
            if isinstance(value, list) and not any(map(_is_object, value[:1])):
                as_array(value, f"`{name}`")  # refuses it, since a list of numbers is meant as one
            return self._add_whole(name, value)
        except TypeError as error:
            if name != "self":
                raise
            raise TypeError(f"{error} {hints.METHOD}") from None

    def _add_whole(self, name: str, value: object) -> ArgumentType:
        if isinstance(value, tuple | list | set | frozenset) and _is_too_long(value):
            raise CompileError(f"`{name}` is too long: {types.TOO_MANY_ITEMS}")
        return self._add(name, value)

    def _add(self, name: str, value: object) -> ArgumentType:
        if isinstance(value, ListArgument):
            state = state_of_list(value)
            self.lists += [state] * (state not in self.lists)
            value = state.placeholder(self.lists.index(state))
        if isinstance(value, ListBuffers):
            return self._add_list(name, value)
        if isinstance(value, np.void) and value.dtype.names:
            value, self.has_foreign = np.broadcast_to(np.array(value), ()), True
        if isinstance(value, np.ndarray | DeviceArgument):
            return self._add_elements(name, value)
        if isinstance(value, enum.Enum) and isinstance(value, int):
            return types.MemberType(type(value), self._add_number(name, value))
        if _is_static(static := composites.original(value)):
            return types.StaticType(static)
        if isinstance(value, int | float | complex | np.generic):
            return self._add_number(name, value)
        if contents := composites.contents(value):
            return self._add_composite(name, value, *contents)
        if stand_ins.needs_spread(value):
            if scope.is_capturing or not scope.interceptor:
                stand_ins.refuse(value, f"`{name}`")
            return self._add_elements(name, scope.interceptor.stand_in(value, f"`{name}`"))
        added = self._add_elements(name, value)
        if is_tensor := tensors.is_tensor(value):
            self.tensors[len(self.names) - 1] = value
        self.has_foreign |= not (is_tensor and tensors.is_plain(value))
        return added

    def _add_composite(
        self, name: str, value: object, items: tuple[Any, ...], fields: tuple[str, ...]
    ) -> ArgumentType:
        if id(value) in self._open:
            raise TypeError(f"`{name}` holds itself, which a kernel cannot take.")
        add = self._add_field if fields and not isinstance(value, partial) else self._add
        self._open.add(id(value))
        try:
            parts = tuple(map(add, composites.item_names(name, len(items), fields), items))
        finally:
            self._open.remove(id(value))
        return types.TupleType(
            parts, fields, tuple if isinstance(value, tuple) and not fields else type(value)
        )

    def _add_field(self, name: str, value: object) -> ArgumentType:
        """A field that kernels cannot take does no harm, as long as none reads it."""
        before = (
            {part: copy.copy(each) for part, each in vars(self).items() if part != "_explicit"}
            if isinstance(value, tuple | list | partial)
            else {}
        )
        try:
            return self._add_whole(name, value)
        except (TypeError, ValueError, CompileError) as error:
            vars(self).update(before)
            return types.UnusableType(str(error))

    def _add_elements(self, name: str, value: object) -> ArgumentType:
        array = as_array(value, f"`{name}`")
        dtype = element_type(array.dtype, f"`{name}`", skips_fields=True)
        self.terminals.append(value)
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

    def _add_number(self, name: str, value: Any) -> types.NumberType:
        given = value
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
        self.terminals.append(given)
        self.sizes[input_key("scalar", leaf)] = value.real
        if type.kind == "c":
            self.sizes[input_key("imaginary", leaf)] = value.imag
        return type


def _is_static(value: object) -> bool:
    is_plain = value is None or isinstance(value, (*types.STATIC_TYPES, str, enum.Enum))
    return is_plain or composites.numbas_function(value) is not None


def _is_object(value: object) -> bool:
    return composites.is_instance(value) or hasattr(value, "_fields") or callable(value)


def _is_too_long(items: Collection[Any]) -> bool:
    """Whether nested tuples hold too many items. This stops early, so it is always quick."""
    waiting, count = [items], 0
    while waiting and (count := count + len(waiting[-1])) <= types.MOST_ITEMS:
        waiting += [each for each in waiting.pop() if isinstance(each, tuple | list)]
    return count > types.MOST_ITEMS


def map_leaves(change: Callable[[Any], Any], value: Any, outer: tuple[int, ...] = ()) -> Any:
    """Apply `change` to `value`, or if that is a tuple or an object, to each item at any depth."""
    if id(value) in outer or not (contents := composites.contents(value)):
        return change(value)
    items = [map_leaves(change, each, (*outer, id(value))) for each in contents[0]]
    is_same = all(map(operator.is_, items, contents[0]))
    return value if is_same else composites.with_items(value, items, contents[1])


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
        cure = "Pass an array, a number, a plain function, or a tuple or a dataclass of those."
    raise TypeError(f"{subject} is {display.kind_of(value)}, which a kernel cannot take. {cure}")
