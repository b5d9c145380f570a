"""What an assignment's target names: a variable, or a part of an array, a record or an object.

A *place* has its indices evaluated once, however often it is then read and written.
"""

import ast
import math
from abc import ABC, abstractmethod
from typing import cast

from hetero.compiler.frontend.aggregates import records, views
from hetero.compiler.frontend.aggregates.views import Slice, Subscript
from hetero.compiler.frontend.arrays import elements, elementwise, indexing, lengths, storing
from hetero.compiler.frontend.core import identities, joins, lints, ownership, scopes
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Array,
    Diagnostic,
    Instance,
    Lazy,
    Number,
    Record,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    holding,
    is_list,
    is_none,
    python_int,
    vector_shape,
)
from hetero.compiler.frontend.objects import classes, sequences
from hetero.compiler.frontend.syntax import names, subscripts
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import INT64

Key = str | list[Subscript]  # an attribute's name, or a subscript


def is_value(owner: Value | None) -> bool:
    """Return whether a write to a part of `owner` has to replace all of it."""
    return isinstance(owner, Vector | Lazy) or (isinstance(owner, Record) and owner.is_copy)


class Place(ABC):
    holders = 1  # how many names an array has through this place

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def get(self) -> Value: ...

    @abstractmethod
    def assign(self, value: Value) -> None:
        """Translate `target = value`."""

    def change(self, old: Value, new: Value) -> None:
        """The value that is here has been changed in place, and is now `new`."""
        if isinstance(old, Vector | Lazy):
            ownership.check_write(self.context, old, self.holders)
        self.replace(new)

    def replace(self, new: Value) -> None:
        """Put the changed value here, even if a program may not assign to this place."""
        self.assign(new)


def place_of(context: Context, node: ast.expr) -> Place:
    if isinstance(node, ast.Name):
        return _Variable(context, node)
    if not isinstance(node, ast.Subscript | ast.Attribute) or _is_super(node.value):
        return _Temporary(context, context.evaluate(node))
    holder = place_of(context, node.value)
    context.point_at(node.value)
    owner = joins.definite(context, holder.get())
    key: Key = (
        names.mangled(context, node.attr)
        if isinstance(node, ast.Attribute)
        else subscripts.keys_of(context, node.slice, owner)
    )
    context.point_at(node)
    if not isinstance(key, str) and elements.is_array(owner) and (mask := indexing.mask_in(key)):
        return _Masked(context, holder, owner, mask)
    if is_value(owner):
        return _InValue(context, holder, key)
    if isinstance(owner, Record) or (isinstance(owner, View) and not isinstance(key, str)):
        return _InMemory(context, owner, key)
    return _InObject(context, holder, owner, key)


def _is_super(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "super"


def _part(context: Context, owner: Value, key: Key) -> Value:
    return (
        context.attribute(owner, key)
        if isinstance(key, str)
        else subscripts.item_of(context, owner, key)
    )


class _Variable(Place):
    def __init__(self, context: Context, node: ast.Name) -> None:
        super().__init__(context)
        self._node = node

    def get(self) -> Value:
        return self.context.evaluate(self._node)

    def assign(self, value: Value) -> None:
        scopes.set_variable(self.context, self._node.id, value)

    def change(self, old: Value, new: Value) -> None:
        if isinstance(old, Vector | Lazy):
            ownership.check_write(self.context, old, self.holders)
        lints.warn_if_shared(self.context, self._node, old)
        self.assign(new)


class _Temporary(Place):
    """The result of a call or an operator, which nothing sees once the statement has ended."""

    holders = 0

    def __init__(self, context: Context, value: Value) -> None:
        super().__init__(context)
        self._value = value

    def get(self) -> Value:
        return self._value

    def assign(self, value: Value) -> None:
        self._value = value


class _InMemory(Place):
    """A part of a view, or of records in an array."""

    def __init__(self, context: Context, owner: View | Record, key: Key) -> None:
        super().__init__(context)
        self._owner, self._key = owner, key
        self._part: Value | None = None  # None for arrays of indices, which give no view
        if isinstance(key, str):
            assert isinstance(owner, Record)
            self._part = owner.items[records.place_of(owner, key)]
        elif isinstance(owner, Record):
            self._part = subscripts.of_record(context, owner, key)
        elif not any(map(indexing.is_index_array, key)):
            self._part = views.subscript(context, owner, key)

    def get(self) -> Value:
        return (
            records.read(self.context, self._part)
            if self._part
            else _part(self.context, self._owner, self._key)
        )

    def assign(self, value: Value) -> None:
        if self._part:
            records.store(self.context, self._part, value)
        else:
            assert isinstance(self._owner, View) and not isinstance(self._key, str)
            storing.store(self.context, self._owner, value, self._key)

    def change(self, old: Value, new: Value) -> None:
        self.assign(new)


class _Masked(Place):
    """`a[mask]`. All of the array is read and written, and the other elements keep their values."""

    def __init__(self, context: Context, holder: Place, owner: Array, mask: Array) -> None:
        super().__init__(context)
        if len(elements.shape_of(mask)) != len(elements.shape_of(owner)):
            raise Diagnostic("a mask needs the shape of the array here. Use np.where(mask, x, a).")
        self._holder, self._owner, self._mask = holder, owner, mask

    def get(self) -> Value:
        return elements.copied(self.context, elements.operand(self.context, self._owner))

    def assign(self, value: Value) -> None:
        if elements.is_array(value) or isinstance(value, Tuple):
            raise Diagnostic(
                "only a number can be assigned through a mask. Use np.where(mask, x, a)."
            )
        self.change(value, value)

    def change(self, old: Value, new: Value) -> None:
        context, owner = self.context, self._owner
        new = elements.copied(context, elements.operand(context, new), elements.type_of(owner))
        whole = elementwise.where(context, self._mask, new, owner)
        if isinstance(owner, View):
            storing.store(context, owner, whole)
        else:
            _InValue(context, self._holder, [views.EVERYTHING]).assign(whole)


class _InValue(Place):
    """A part of a vector or of a copied record. `v[0] = x` gives the holder of `v` a new vector."""

    def __init__(self, context: Context, holder: Place, key: Key) -> None:
        super().__init__(context)
        self._holder, self._key = holder, key

    def _owner(self) -> Value:
        return joins.definite(self.context, self._holder.get())

    def get(self) -> Value:
        return _part(self.context, self._owner(), self._key)

    def assign(self, value: Value) -> None:
        owner, key = self._owner(), self._key
        keys: list[Subscript] = [Static(key)] if isinstance(key, str) else key
        if isinstance(owner, Vector | Lazy):
            keys = views.expanded(owner, len(elements.shape_of(owner)), keys)
            if isinstance(owner, Lazy) or isinstance(key, str) or not self._is_plain(owner, keys):
                raise ownership.written(owner)
        self._holder.change(owner, _with_keys(self.context, owner, keys, value))

    def change(self, old: Value, new: Value) -> None:
        self.assign(new)

    def _is_plain(self, vector: Vector, keys: list[Subscript]) -> bool:
        """Return whether selects can do this write. One by data takes a select for each element."""
        ends = [end for key in keys if isinstance(key, Slice) for end in key if not is_none(end)]
        indices = [key for key in keys if not isinstance(key, Slice)]
        if any(is_none(each) or indexing.is_index_array(each) for each in indices):
            return False
        is_short = math.prod(vector_shape(vector)) <= lengths.LONGEST_SIDE or not vector.origins
        return all(
            getattr(each, "constant", None) is not None for each in ends + indices * (not is_short)
        )


def _with_keys(context: Context, owner: Value, keys: list[Subscript], value: Value) -> Value:
    if not keys:
        return records.replaced(context, owner, value)
    if not isinstance(owner, Vector | Record):
        raise Diagnostic("these are too many indices for this vector.")
    key, rest, items = keys[0], keys[1:], list(owner.items)
    if isinstance(owner, Record):
        place = records.place_of(owner, key)
        items[place] = _with_keys(context, items[place], rest, value)
    elif isinstance(key, Slice):
        places = range(len(items))[subscripts.constant_slice(context, key)]
        rank = records.rank_of(owner) - sum(not isinstance(each, Slice) for each in rest)
        is_whole = elements.is_array(value) and len(elements.shape_of(value)) == rank
        loaded = elements.in_registers(context, value, len(places) if is_whole else None)
        for place, item in zip(places, records.spread(loaded, rank, len(places)), strict=True):
            items[place] = _with_keys(context, items[place], rest, item)
    else:
        numbers = Tuple(tuple(map(python_int, range(len(items)))))
        index = views.as_index(
            context, views.tuple_item(context, numbers, views.as_index(context, key))
        )
        for place, old in enumerate(items):
            is_chosen = context.convert(context.emit("equal", index, place), INT64)
            if is_chosen != integer(0):
                items[place] = joins.pick(
                    context, (old, _with_keys(context, old, rest, value)), is_chosen
                )
    if isinstance(owner, Vector) and isinstance(items[0], Number):
        items = list(elements.of_one_type(context, views.as_numbers(context, items)).items)
    return holding(owner, items)


class _InObject(Place):
    """A field of an object or an item of a list. Anything else can be read here, but not set."""

    def __init__(self, context: Context, holder: Place, owner: Value, key: Key) -> None:
        super().__init__(context)
        self._holder, self._first, self._key = holder, owner, key
        self.holders = holder.holders

    def _owner(self) -> Value:
        is_named = self.holders and isinstance(self._first, Instance | Tuple)
        return joins.definite(self.context, self._holder.get()) if is_named else self._first

    def get(self) -> Value:
        return _part(self.context, self._owner(), self._key)

    def assign(self, value: Value) -> None:
        context, owner, key = self.context, self._first, self._key
        if (
            isinstance(key, str)
            and isinstance(owner, Instance | Tuple)
            and (owner.fields or isinstance(owner, Instance))
        ):
            classes.set_attribute(context, owner, key, value)
        elif isinstance(key, str):
            raise Diagnostic(
                "a kernel assigns only to variables, to its own objects and to elements of arrays."
            )
        elif method := classes.special(context, owner, "__setitem__"):
            context.call(method, subscripts.only_key(key), value)
        elif isinstance(owner, Tuple) and is_list(owner):
            sequences.set_item(context, owner, subscripts.only_key(key), value)
        else:
            raise Diagnostic(
                f"{describe(owner)} cannot be assigned into. Only arrays and lists can."
            )

    def change(self, old: Value, new: Value) -> None:
        if self._place() is None and isinstance(old, Vector | Lazy):
            raise ownership.written(old)
        super().change(old, new)

    def replace(self, new: Value) -> None:
        owner, place = self._owner(), self._place()
        if place is None or not isinstance(owner, Instance | Tuple):
            self.assign(new)
        elif owner.identity:
            identities.update(self.context, owner, lambda old: _with_item(old, place, new))
        else:
            self._holder.replace(_with_item(owner, place, new))

    def _place(self) -> int | None:
        """Return which of the owner's items this is, if that is known while compiling."""
        owner, key = self._first, self._key
        if isinstance(key, str):
            return (
                owner.fields.index(key)
                if isinstance(owner, Instance | Tuple) and key in owner.fields
                else None
            )
        index = getattr(key[0], "constant", None)
        return index if isinstance(owner, Tuple) and isinstance(index, int) else None


def _with_item(owner: identities.Changeable, place: int, item: Value) -> identities.Changeable:
    items = list(owner.items)
    items[place] = item
    return cast(identities.Changeable, holding(owner, items))
