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
    """A mistake in the user's kernel. It becomes a `CompileError` that shows the current line."""


class MissingGroup(Diagnostic):
    """The kernel needs the `group` option. This becomes a `ValueError`, as bad options do."""


class Estimate(NamedTuple):
    """A float that is kept beside a Python int, for when the int is too large for int64.

    `math.floor(1e30)` saturates as an int64, but its estimate is still 1e30.
    """

    value: ir.Atom
    is_huge: ir.Atom  # whether the int64 has saturated or wrapped
    is_exact: bool = False  # whether `value` is right for small ints too
    signs: frozenset[int] = frozenset((-1, 1))  # the signs that a huge value may have


class Number(NamedTuple):
    """A scalar. The last three fields are set only for a Python int."""

    type: NumberType
    parts: tuple[ir.Atom, ...]  # one atom, or two for a complex number
    # Its lowest and highest value, if it is one of several constants.
    literals: tuple[int, int] | None = None
    estimate: Estimate | None = None  # set if it comes from a float
    # If it is a uint64 on some paths: a boolean that says at run time whether it is one.
    is_unsigned: ir.Atom | None = None

    @property
    def atom(self) -> ir.Atom:
        return self.parts[0]

    @property
    def constant(self) -> Any:
        """The value if it is known while compiling, and otherwise None."""
        values = [part.value for part in self.parts if isinstance(part, ir.Constant)]
        if len(values) < len(self.parts) or self.is_unsigned:
            return None
        return complex(*values) if self.type.kind == "c" else values[0]


class Tuple(NamedTuple):
    """A tuple. A named tuple has the names of its items in `fields`."""

    items: tuple["Value", ...]
    fields: tuple[str, ...] = ()
    is_id: bool = False  # whether it comes straight from ht.global_id(), which improves some errors


class Vector(NamedTuple):
    """A short vector of numbers of one type, held as values and not in memory.

    The copy of a record's sub-array is a vector too, and its items may be vectors or records.
    """

    items: tuple[Any, ...]


class Record(NamedTuple):
    """One record, or an array of records with `rank` axes.

    `items` has a view for each field. Its first `rank` axes are those of the array, and any others
    are the field's own.
    """

    items: tuple["Value", ...]
    names: tuple[str, ...]
    rank: int
    dtype: np.dtype[Any]
    is_copy: bool = False  # whether the fields are loaded values instead of views


class Source(NamedTuple):
    """Says where in a buffer the elements of a view are.

    Index `i` on the view's axis `k` is index `starts[axes[k]] + steps[k] * i` on the buffer's axis
    `axes[k]`. On the buffer's other axes, the index is the one in `starts`.
    """

    buffer: ir.Buffer
    axes: tuple[int, ...]
    starts: tuple[ir.Atom, ...]
    steps: tuple[ir.Atom, ...]


class View(NamedTuple):
    """An array, or a part of one.

    After `a if c else b` a view has several sources, and `selector` holds the position of the one
    that was chosen at run time.
    """

    dtype: np.dtype[Any]
    shape: tuple[ir.Atom, ...]
    sources: tuple[Source, ...]
    selector: ir.Atom
    # Pairs of a length after paths have met, and that length on one of the paths.
    before_join: tuple[tuple[ir.Atom, ir.Atom], ...] = ()


class Static(NamedTuple):
    """Something that exists only while compiling: a function, module, dtype, string or None."""

    object: Any


class Method(NamedTuple):
    """A bound method, such as `row.sum`."""

    owner: "Value"
    handler: "Handler"  # it takes the owner as its first argument after the context


class Conflict(NamedTuple):
    """A variable that different paths set to incompatible things. Only reading it is an error."""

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
    """Return the type that holds a Python int: int64, or uint64 for a constant from 2**63 up."""
    return PYTHON_INT if highest < 2**63 else NumberType(np.dtype(np.uint64), weak=True)


ZERO = python_int(0)


def whole_view(buffer: ir.Buffer, dtype: np.dtype[Any], shape: tuple[ir.Atom, ...]) -> View:
    rank = len(shape)
    source = Source(buffer, tuple(range(rank)), (integer(0),) * rank, (integer(1),) * rank)
    return View(dtype, shape, (source,), integer(0))


def holding(form: Any, items: Iterable[Value]) -> Value:
    """Return a tuple, vector or record like `form`, but with these items."""
    value: Value = form._replace(items=tuple(items))
    return value


def views_in(value: Value) -> Iterator[View]:
    """Yield the views in a value, including those inside tuples, vectors and records."""
    if isinstance(value, View):
        yield value
    for item in getattr(value, "items", ()):
        yield from views_in(item)


def buffers_in(value: Value) -> set[ir.Buffer]:
    return {source.buffer for view in views_in(value) for source in view.sources}


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.object is None


def describe(value: Value) -> str:
    """Return words for a value in an error message, such as "a 2-D array of float32"."""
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
