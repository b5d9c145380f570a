"""What a Python expression stands for while a kernel is translated.

Only numbers reach the IR. Tuples, vectors, records, views and complex numbers are taken apart here.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.signature import PYTHON_INT, NumberType


class Diagnostic(Exception):  # noqa: N818
    """Becomes a `CompileError` at the place that is being translated."""


class MissingGroup(Diagnostic):
    """Becomes a `ValueError`, since it is the kernel's options that are wrong."""


class Estimate(NamedTuple):
    """A Python int as a float, which stands in for it where int64 is too narrow."""

    value: ir.Atom
    is_huge: ir.Atom  # whether the int64 has saturated or wrapped
    is_exact: bool = False  # whether `value` is right for small ints too
    signs: frozenset[int] = frozenset((-1, 1))  # those that a huge value may have


class Number(NamedTuple):
    type: NumberType
    parts: tuple[ir.Atom, ...]  # two for a complex number
    literals: tuple[int, int] | None = None  # a Python int that comes from constants: its range
    estimate: Estimate | None = None  # a Python int that comes from a float
    is_unsigned: ir.Atom | None = None  # a Python int joined with a uint64: whether it is that

    @property
    def atom(self) -> ir.Atom:
        return self.parts[0]

    @property
    def constant(self) -> Any:
        """The value, if it is known while compiling; else None."""
        values = [part.value for part in self.parts if isinstance(part, ir.Constant)]
        if len(values) < len(self.parts) or self.is_unsigned:
            return None
        return complex(*values) if self.type.kind == "c" else values[0]


class Tuple(NamedTuple):
    items: tuple["Value", ...]
    fields: tuple[str, ...] = ()
    is_id: bool = False  # straight from ht.global_id()


class Vector(NamedTuple):
    """Numbers of one type; from a record's sub-array, also vectors or records."""

    items: tuple[Any, ...]


class Record(NamedTuple):
    """A record, or an array of them. Each field's view has the record's `rank` axes first."""

    items: tuple["Value", ...]
    names: tuple[str, ...]
    rank: int
    dtype: np.dtype[Any]
    is_copy: bool = False  # its fields are values, not views


class Source(NamedTuple):
    """Maps a view onto a parameter: `index[axes[k]] = starts[axes[k]] + steps[k] * view[k]`."""

    buffer: ir.Buffer
    axes: tuple[int, ...]
    starts: tuple[ir.Atom, ...]
    steps: tuple[ir.Atom, ...]


class View(NamedTuple):
    """An array or a part of one. After `a if c else b`, `selector` says which source it is."""

    dtype: np.dtype[Any]
    shape: tuple[ir.Atom, ...]
    sources: tuple[Source, ...]
    selector: ir.Atom
    before_join: tuple[tuple[ir.Atom, ir.Atom], ...] = ()  # a length, and what it was on one path


class Static(NamedTuple):
    """Something that exists only while compiling: a function, module, dtype, string or None."""

    object: Any


class Method(NamedTuple):
    owner: "Value"
    handler: "Handler"  # takes the owner first


class Conflict(NamedTuple):
    """A variable whose branches disagree. That is an error only if it is read."""

    reason: str


Value = Number | Tuple | Vector | Record | View | Static | Method | Conflict
Handler = Callable[..., Value]  # translates a call: it takes the context, then the arguments
NONE = Static(None)


def python_int(value: ir.Atom | int) -> Number:
    if isinstance(value, ir.Variable):
        return Number(PYTHON_INT, (value,))
    number = int(value.value if isinstance(value, ir.Constant) else value)
    type = python_int_type(number)
    return Number(type, (ir.Constant(number, type.part),), (number, number))


def python_int_type(highest: int) -> NumberType:
    return PYTHON_INT if highest < 2**63 else NumberType(np.dtype(np.uint64), weak=True)


ZERO = python_int(0)


def whole_view(buffer: ir.Buffer, dtype: np.dtype[Any], shape: tuple[ir.Atom, ...]) -> View:
    rank = len(shape)
    source = Source(buffer, tuple(range(rank)), (integer(0),) * rank, (integer(1),) * rank)
    return View(dtype, shape, (source,), integer(0))


def holding(form: Any, items: Iterable[Value]) -> Value:
    """A tuple, vector or record like `form`, of other items."""
    value: Value = form._replace(items=tuple(items))
    return value


def views_in(value: Value) -> Iterator[View]:
    """Through tuples, vectors and records."""
    if isinstance(value, View):
        yield value
    for item in getattr(value, "items", ()):
        yield from views_in(item)


def buffers_in(value: Value) -> set[ir.Buffer]:
    return {source.buffer for view in views_in(value) for source in view.sources}


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.object is None


def describe(value: Value) -> str:
    match value:
        case Number():
            return f"{'an' if str(value.type)[0] == 'i' else 'a'} {value.type}"
        case Tuple():
            return f"a tuple of {len(value.items)}"
        case Vector((Number() as first, *_)):
            return f"a vector of {len(value.items)} {first.type}"
        case Vector():
            return f"a sub-array of {len(value.items)} rows or records"
        case Record():
            return f"a {value.rank}-D array of records" if value.rank else "a record"
        case View():
            return f"a {len(value.shape)}-D array of {value.dtype}"
        case Static(None):
            return "None"
        case Static():
            return f"a {type(value.object).__name__}"
    return "a method" if isinstance(value, Method) else "a value of no one type"


def expect_count(count: int, name: str, values: tuple[Value, ...]) -> None:
    if len(values) != count:
        raise Diagnostic(
            f"{name} takes {count} argument{'s' * (count > 1)} here, not {len(values)}."
        )
