"""The IR: immutable, structured statements over scalar variables of one type each.

Every operation has its own `Assign`, so there are no expression trees. A variable is assigned
once, unless it is `mutable`: those carry values out of branches and round loops.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar, cast, dataclass_transform

from hetero.compiler.ir.types import INT32, INT64, Type

# No axis of an array or a launch is longer, which lets the analysis rule out most overflow.
LONGEST_AXIS = 2**48

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def _node(kind: _Class) -> _Class:
    """Only mypy guards against changes: frozen classes are slow to define and to instantiate."""
    return cast(_Class, dataclass(slots=True, eq=False, repr=False)(kind))


class Position(NamedTuple):
    """A span on one line of the user's source. Columns count UTF-8 bytes, as `ast` does."""

    filename: str
    line: int
    text: str
    start: int
    stop: int


@_node
class Variable:
    hint: str  # emitters make a safe, unique name from it
    type: Type
    mutable: bool = False
    is_join: bool = False  # each path to where it is read assigns it once, and not in a loop


@_node
class Input(Variable):
    """A value that the launcher passes. `key` names it among the flattened arguments."""

    key: str = ""
    rank: int = 0  # for a length or an origin: how many axes its array or launch has


@_node
class Constant:
    value: bool | int | float
    type: Type
    mutable: ClassVar = False

    # Compared by text, so that 0.0 and -0.0 differ and NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Constant)
            and self.type == other.type
            and repr(self.value) == repr(other.value)
        )

    def __hash__(self) -> int:
        return hash(repr(self.value))


Atom = Variable | Constant


class Blocks(NamedTuple):
    """For an array that lies in pieces, as a field of AoSoA records does. All count bytes.

    What its offset and strides put at `x` really is at `start + x // length * stride + x % length`.
    """

    start: int
    length: int
    stride: int


@_node
class Buffer:
    """An array. Strides count elements of `type`; complex halves are a last axis."""

    name: str
    key: str
    type: Type
    offset: Input | None = None
    shape: tuple[Atom, ...] = ()
    strides: tuple[Atom, ...] = ()
    space: str = "global"  # a parameter's; else "local", a group's, or "private", a work-item's
    length: int = 0  # of one that is not global, in elements
    blocks: Blocks | None = None

    @property
    def nbytes(self) -> int:
        return self.length * self.type.bits // 8


def scratch(name: str, type: Type, shape: tuple[int, ...], space: str) -> Buffer:
    """A local or private array."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    shapes = [tuple(Constant(each, INT64) for each in numbers) for numbers in (shape, strides)]
    return Buffer(name, "", type, None, shapes[0], shapes[1], space, math.prod(shape))


class Failure(NamedTuple):
    """What to raise when a check fails. `message` may use `{value}`, `{limit}` and `{shape}`."""

    exception: type[Exception]
    message: str
    position: Position | None
    shape: tuple[str, ...] = ()  # keys of the inputs that make up `{shape}`
    kernel: str = ""  # in a fused kernel, the name of the one that it came from


class Label:
    """Names the end of a `Block`."""


@_node
class Statement:
    position: Position | None = field(default=None, kw_only=True)


Body = tuple[Statement, ...]


@_node
class Assign(Statement):
    """A pure operation. If the target has lanes, scalar operands go to every lane."""

    target: Variable
    operation: str
    operands: tuple[Atom, ...]
    cannot_wrap: bool = False


@_node
class Access(Statement):
    """One index for each axis, or after the `addresses` pass a single flat one.

    An access with lanes and a scalar index touches `index + lane * step`, where `mask` is set.
    Merging may leave a vector and a scalar index: each lane then has neighbouring elements, from
    the sum of the two, and the value is their `columns`.
    """

    buffer: Buffer
    indices: tuple[Atom, ...]
    step: int = field(default=1, kw_only=True)
    mask: Atom | None = field(default=None, kw_only=True)


@_node
class Load(Access):
    target: Variable


@_node
class Store(Access):
    value: Atom
    past_cache: Atom | None = field(default=None, kw_only=True)  # if true, need not stay in cache


@_node
class Atomic(Access):
    """`operation` is one of `operations.COMBINATIONS`, "exchange" or "compare_exchange".

    The last takes the expected value first. Integer values act on the bits of a float element.
    """

    operation: str
    values: tuple[Atom, ...]
    target: Variable | None = None  # for the old value


@_node
class Barrier(Statement):
    """Waits for the whole group, and orders its accesses."""


@_node
class Collective(Statement):
    """Combines a value over the whole group, or over the work-items up to and with this one."""

    target: Variable
    operation: str
    value: Atom
    is_scan: bool


@_node
class If(Statement):
    condition: Atom
    body: Body
    otherwise: Body = ()


@_node
class Loop(Statement):
    """Repeats until an `Exit` leaves it. `walk.carried` names what its rounds hand on."""

    body: Body


@_node
class For(Statement):
    """Counts like `range`. Whoever builds one makes sure that `target + step` cannot wrap."""

    target: Variable
    start: Atom
    stop: Atom
    step: int
    body: Body
    is_parallel: bool = field(default=False, kw_only=True)  # each round is other work-items


@_node
class Block(Statement):
    label: Label
    body: Body


@_node
class Exit(Statement):
    """Goes to the end of an enclosing `Block`: `break`, `continue` and `return` are all this."""

    label: Label


@_node
class Index(Statement):
    """Wraps a negative index, and fails (unless `failure` is None) if it is out of range."""

    target: Variable
    index: Atom
    length: Atom
    failure: Failure | None


@_node
class Fits(Statement):
    """Fails unless an int64 is in the range of `type`."""

    value: Atom
    type: Type
    failure: Failure


@_node
class Fail(Statement):
    """Reports a failure with two int64 values for its message, and ends the work-item."""

    failure: Failure
    value: Atom
    limit: Atom


@_node
class Print(Statement):
    """Prints a line. Each piece is text, or the name of a type that takes its share of `values`."""

    pieces: tuple[tuple[str, str], ...]  # ("text", text) or ("number", type name)
    values: tuple[Atom, ...]


@_node
class Call(Statement):
    """A step that a backend provides: `report`, `reserve`, `safepoint` or `next_slot`."""

    function: str
    buffer: Buffer
    operands: tuple[Atom, ...]
    target: Variable | None = None


@_node
class Break(Statement):
    """Leaves the innermost loop. Only the `exits` pass makes these."""


@_node
class Return(Statement):
    """Leaves the generated function."""


class Axis(NamedTuple):
    """One axis of a launch. It runs ids from `origin`, for `extent`, out of the whole `size`."""

    id: Variable
    origin: Input
    extent: Input
    size: Input
    side: int  # of a group: `id` is `group * side + local`
    group: Variable
    local: Variable


@_node
class Function:
    """What one work-item does; after the work-item passes, what one thread does."""

    name: str
    axes: tuple[Axis, ...]
    body: Body
    group: tuple[int, ...] | None = None  # if groups cooperate; a launch's box then has whole ones


# Inputs that belong to the runtime, not to any parameter.
ERRORS = Buffer("errors", "errors", INT64)
PRINTED = Buffer("printed", "printed", INT64)
WATCH = Buffer("watch", "watch", INT64)  # tells a CPU thread's safepoints when to stop
LAUNCH_ID = Input("launch_id", INT32, key="launch_id")
BEGIN = Input("begin", INT64, key="begin")
END = Input("end", INT64, key="end")
