"""What a Python expression stands for while a kernel is translated.

Only numbers reach the IR. Tuples, arrays, objects, records and complex numbers are taken apart
here. A value that is made of others has them in its first field, `items`. No value ever changes.
"""

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import BOOL
from hetero.compiler.signature import PYTHON_BOOL, PYTHON_INT, NumberType


class Diagnostic(Exception):  # noqa: N818
    """A mistake in the user's kernel. It becomes a `CompileError` that shows the current line."""


class MissingGroup(Diagnostic):
    """The kernel needs the `group` option. This becomes a `ValueError`, as bad options do."""


class Breakpoint(Diagnostic):
    """The kernel calls `breakpoint`. This becomes a `BreakpointError`."""


class NeedsMemory(Diagnostic):
    """The arrays that are made at `sites` have to be in private memory. See `ownership.py`."""

    def __init__(self, message: str, sites: Iterable[Hashable]) -> None:
        super().__init__(message)
        self.sites = frozenset(sites) - {None}


class Origin(NamedTuple):
    """One run of an expression that makes an array, a list or an object."""

    site: Hashable  # the expression, with the calls that lead to it
    number: int  # counts through the translation; `EARLIER` stands for all earlier rounds of a loop


EARLIER = -1


class Reading(NamedTuple):
    """Says that an array is right only while nothing is stored in `buffer` after `time`."""

    buffer: ir.Buffer
    time: int


class Identity(NamedTuple):
    """Which object or list a value is. After paths have met, it may be one of several."""

    origins: frozenset[Origin]
    serial: ir.Atom  # tells objects apart at run time, where their origins cannot
    is_given: bool = False  # it may come from outside the kernel, and so must not be changed


class Estimate(NamedTuple):
    """A float that is kept beside a Python int, for when the int is too large for int64.

    `math.floor(1e30)` saturates as an int64, but its estimate is still 1e30.
    """

    value: ir.Atom
    is_huge: ir.Atom  # whether the int64 has saturated or wrapped
    is_exact: bool = False  # whether `value` is right for small ints too
    signs: frozenset[int] = frozenset((-1, 1))  # the signs that a huge value may have


class Number(NamedTuple):
    """A scalar. The last four fields are set only for a Python int."""

    type: NumberType
    parts: tuple[ir.Atom, ...]  # one atom, or two for a complex number
    # Its lowest and highest value, if it is one of several constants.
    literals: tuple[int, int] | None = None
    estimate: Estimate | None = None  # set if it comes from a float
    # If it is a uint64 on some paths: a boolean that says at run time whether it is one.
    is_unsigned: ir.Atom | None = None
    enum: Any = None  # its class, if it is a member of an IntEnum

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
    """A tuple, a named tuple, a list or a set. `kind` is its class."""

    items: tuple["Value", ...]
    fields: tuple[str, ...] = ()  # the names of a named tuple's items
    kind: type = tuple
    identity: Identity | None = None  # set for a list
    is_id: bool = False  # whether it comes straight from ht.global_id(), which improves some errors


class Instance(NamedTuple):
    """An instance of a dataclass. One that is frozen needs no identity."""

    items: tuple["Value", ...]
    fields: tuple[str, ...]
    kind: type
    identity: Identity | None


class Vector(NamedTuple):
    """A small array that is held as values and not in memory. A matrix is a vector of vectors.

    The copy of a record's sub-array is a vector too, and its items may be records.
    """

    items: tuple[Any, ...]
    origins: frozenset[Origin] = frozenset()
    readings: frozenset[Reading] = frozenset()
    # Whether it was computed, and not made by `np.zeros` and the like or cut from another array.
    is_computed: bool = True


class Lazy(NamedTuple):
    """An array of any size whose elements are computed only where a loop needs them.

    `element` emits the code for the element at some indices, which must be in range.
    """

    type: NumberType
    shape: tuple[ir.Atom, ...]
    element: Callable[[tuple[ir.Atom, ...]], Number]
    origins: frozenset[Origin] = frozenset()
    readings: frozenset[Reading] = frozenset()
    is_computed: bool = True
    has_loop: bool = False  # whether each element takes one
    # If each element takes a loop or a call such as `exp`: the depth in loops at which it was made.
    costly_at: int | None = None
    # For `a[mask]`: all of `a`, and the mask. Such an array has elements only once it is in memory.
    selection: tuple[Any, ...] = ()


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


class Static(NamedTuple):
    """Something that exists only while compiling: a function, module, dtype, string or None."""

    object: Any


class OneOf(NamedTuple):
    """One of several strings or members of an Enum. `chosen` says which, at run time."""

    options: tuple[Any, ...]
    chosen: ir.Atom


class Maybe(NamedTuple):
    """A value that is None on some paths. The items are whether it is there, and the value."""

    items: tuple[Number, "Value"]


class Text(NamedTuple):
    """The result of an f-string. Each item has a conversion and a format in `formats`."""

    items: tuple["Value", ...]
    formats: tuple[tuple[str, str], ...]


class Method(NamedTuple):
    """A built-in method, such as `row.sum`. The one item is its owner."""

    items: tuple["Value"]
    handler: "Handler"  # it takes the owner as its first argument after the context


class Partial(NamedTuple):
    """A function and some of its arguments, as in a bound method or `functools.partial`.

    The first item is the function. The last ones are passed by the names in `keywords`.
    """

    items: tuple["Value", ...]
    keywords: tuple[str, ...] = ()


class Scope(NamedTuple):
    """The local names of one call of a function, or of one comprehension."""

    number: int
    names: frozenset[str]
    parent: "Scope | None" = None  # that of the function that it is written in

    def key(self, name: str) -> str | None:
        """Return the key of a name in `Context.variables`, or None if it is not local anywhere."""
        if name in self.names:
            return f"{name} {self.number}"
        return self.parent and self.parent.key(name)


class Closure(NamedTuple):
    """A `lambda` or `def` inside a kernel or helper. The items are its parameters' defaults."""

    items: tuple["Value", ...]
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    function: Any  # the one that it is written in, which has its globals and its source


class Counting(NamedTuple):
    """The bounds of a `range` whose step is constant."""

    start: ir.Atom
    stop: ir.Atom
    step: int


class Iteration(NamedTuple):
    """Something that a loop can run over. `item` emits the code that gets the item at an index."""

    length: ir.Atom
    item: Callable[[ir.Atom], "Value"]
    # The number of rounds, if the loop must be unrolled because a tuple's items may differ in type.
    unrolled: int | None = None
    counting: Counting | None = None  # set for a plain range; the loop's counter is then the item
    # For `range(id, stop, size)`: a number of rounds that suits all work-items, and the `stop`.
    striding: tuple[ir.Atom, ir.Atom] | None = None
    bounds: tuple[ir.Atom, ...] = ()  # the start, stop and step of a range
    origin: Origin | None = None  # set for an iterator, which can be used only once


class Rounds(NamedTuple):
    """What a loop does with its items."""

    body: Callable[["Value"], None]  # emits the code for one item
    assigned: tuple[str, ...] = ()  # the keys of variables that it is known to assign
    must_unroll: bool = False


class PushIterator(NamedTuple):
    """An iterator that has no length, such as a generator with an `if`. `run` emits its loops."""

    run: Callable[[Rounds], None]
    origin: Origin


class Conflict(NamedTuple):
    """A variable that different paths set to incompatible things. Only reading it is an error."""

    reason: str
    sites: frozenset[Hashable] = frozenset()  # it goes away if the arrays made there are in memory


Array = Vector | View | Lazy
Compound = Tuple | Instance | Vector | Record | Maybe | Text | Method | Partial | Closure
Value = Number | Compound | View | Lazy | Static | OneOf | Iteration | PushIterator | Conflict
Handler = Callable[..., Value]  # translates a call: it takes the context, then the arguments
NONE = Static(None)
NEVER = Static(NoReturn)  # the result of a helper that always raises


def python_int(value: ir.Atom | int) -> Number:
    if isinstance(value, ir.Variable):
        return Number(PYTHON_INT, (value,))
    number = int(value.value if isinstance(value, ir.Constant) else value)
    type = python_int_type(number)
    return Number(type, (ir.Constant(number, type.part),), (number, number))


def python_int_type(highest: int) -> NumberType:
    """Return the type that holds a Python int: int64, or uint64 for a constant from 2**63 up."""
    return PYTHON_INT if highest < 2**63 else NumberType(np.dtype(np.uint64), weak=True)


def python_bool(truth: ir.Atom | bool) -> Number:
    return Number(PYTHON_BOOL, (ir.Constant(truth, BOOL) if isinstance(truth, bool) else truth,))


ZERO = python_int(0)
FALSE = python_bool(False)


def whole_view(buffer: ir.Buffer, dtype: np.dtype[Any], shape: tuple[ir.Atom, ...]) -> View:
    rank = len(shape)
    source = Source(buffer, tuple(range(rank)), (integer(0),) * rank, (integer(1),) * rank)
    return View(dtype, shape, (source,), integer(0))


def holding(form: Any, items: Iterable[Value]) -> Value:
    """Return a value like `form`, but with these items."""
    value: Value = form._replace(items=tuple(items))
    return value


def changed(value: Value, change: Callable[[Value], Value]) -> Value:
    """Apply `change` to each part of a value, the innermost first, and then to the whole."""
    if isinstance(value, Compound) and not isinstance(value, Vector):
        items = [changed(each, change) for each in value.items]
        if any(new is not old for new, old in zip(items, value.items, strict=True)):
            value = holding(value, items)
    return change(value)


def parts_of(value: Value) -> Iterator[Value]:
    """Yield a value and all the values inside it. A vector counts as one."""
    yield value
    if isinstance(value, Compound) and not isinstance(value, Vector):
        for item in value.items:
            yield from parts_of(item)


def views_in(value: Value) -> Iterator[View]:
    return (each for each in parts_of(value) if isinstance(each, View))


def buffers_in(value: Value) -> set[ir.Buffer]:
    return {source.buffer for view in views_in(value) for source in view.sources}


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.object is None


def is_list(value: Value | None) -> bool:
    return isinstance(value, Tuple) and value.kind is list


def vector_shape(vector: Vector) -> tuple[int, ...]:
    first = vector.items[0]
    return len(vector.items), *(vector_shape(first) if isinstance(first, Vector) else ())


def first_element(vector: Vector) -> Any:
    first = vector.items[0]
    return first_element(first) if isinstance(first, Vector) else first


def describe(value: Value) -> str:
    """Return words for a value in an error message, such as "a 2-D array of float32"."""
    match value:
        case Number():
            return f"{'an' if str(value.type)[0] == 'i' else 'a'} {value.type}"
        case Tuple():
            return f"a {value.kind.__name__} of {len(value.items)}"
        case Instance():
            return f"a {value.kind.__name__}"
        case Vector((Number() as first, *_)):
            return f"a vector of {len(value.items)} {first.type}"
        case Vector() if isinstance(first_element(value), Number):
            return f"a {vector_shape(value)} array of {first_element(value).type}"
        case Vector():
            return f"a sub-array of {len(value.items)} rows or records"
        case Record():
            return f"a {value.rank}-D array of records" if value.rank else "a record"
        case View():
            return f"a {len(value.shape)}-D array of {value.dtype}"
        case Lazy():
            return f"a {len(value.shape)}-D array of {value.type}"
        case Maybe():
            return f"{describe(value.items[1])} or None"
        case OneOf():
            return f"a {type(value.options[0]).__name__}"
        case Static() if value is NEVER:
            return "a call that always raises"
        case Static(None):
            return "None"
        case Static():
            return f"a {type(value.object).__name__}"
    return _KINDS[type(value)]


_KINDS: dict[type, str] = {
    Text: "a str", Method: "a method", Partial: "a function", Closure: "a function",
    Iteration: "an iterator", PushIterator: "an iterator", Conflict: "a value of no one type",
}  # fmt: skip


def expect_count(count: int, name: str, values: tuple[Value, ...]) -> None:
    if len(values) != count:
        raise Diagnostic(
            f"{name} takes {count} argument{'s' * (count > 1)} here, not {len(values)}."
        )
