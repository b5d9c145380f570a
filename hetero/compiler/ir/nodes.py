"""The IR: immutable, structured statements over variables that each have one type.

Every operation has its own `Assign`, so there are no expression trees. A variable is assigned only
once unless it is `mutable`. Mutable variables carry values out of branches, and from one round of a
loop to the next.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeVar, cast, dataclass_transform

from hetero.compiler.ir.text import Template
from hetero.compiler.ir.types import INT32, INT64, Type

# No axis of an array or a launch is longer, which lets the analysis rule out most overflow.
LONGEST_AXIS = 2**48

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(kind: _Class) -> _Class:
    """Make a class into a node of the IR, which is compared by identity.

    Only mypy stops code from changing a node, because frozen dataclasses are slow to define and to
    instantiate.
    """
    return cast(_Class, dataclass(slots=True, eq=False, repr=False)(kind))


class Position(NamedTuple):
    """A span on one line of the user's source. Columns count UTF-8 bytes, as `ast` does."""

    filename: str
    line: int
    text: str
    start: int
    stop: int


@node
class Variable:
    """A value that is computed while the kernel runs."""

    hint: str  # Emitters make a safe, unique name from this.
    type: Type
    mutable: bool = False
    # This marks a mutable variable that only joins the arms of a branch: each path assigns it once
    # before it is read, so it carries nothing round a loop.
    is_join: bool = False


@node
class Input(Variable):
    """A value that the launcher passes. `key` names it among the flattened arguments."""

    key: str = ""
    rank: int = 0  # For a length or an origin, this is the number of axes of its array or launch.


@node
class Constant:
    """A number that is known at compile time."""

    value: bool | int | float
    type: Type
    mutable: ClassVar = False

    # Constants are compared by their text, so that 0.0 and -0.0 differ and NaN equals itself.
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
    """The layout of an array that is stored in evenly spaced blocks, such as an AoSoA field.

    All three numbers count bytes. If the array's offset and strides put an element at `x`, its real
    place is `start + x // length * stride + x % length`.
    """

    start: int
    length: int
    stride: int


@node
class Buffer:
    """An array. Its strides count elements of `type`.

    A complex array is an array of floats with an extra last axis, for the real and imaginary parts.
    """

    name: str
    key: str
    type: Type
    offset: Input | None = None
    shape: tuple[Atom, ...] = ()
    strides: tuple[Atom, ...] = ()
    # An argument is "global". A group shares a "local" array, and a work-item owns a "private" one.
    space: str = "global"
    length: int = 0  # The number of elements in a local or private array.
    blocks: Blocks | None = None

    @property
    def nbytes(self) -> int:
        return self.length * self.type.bits // 8


def scratch(name: str, type: Type, shape: tuple[int, ...], space: str) -> Buffer:
    """Make a local or private array, in C order."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    shapes = [tuple(Constant(each, INT64) for each in numbers) for numbers in (shape, strides)]
    return Buffer(name, "", type, None, shapes[0], shapes[1], space, math.prod(shape))


class Failure(NamedTuple):
    """The exception to raise when a check fails.

    `message` may contain `{value}`, `{limit}`, `{last}` (the limit less one) and `{shape}`, which
    are filled in on the host. The user's own text, `template`, follows it.
    """

    exception: type[Exception]
    message: str
    position: Position | None
    shape: tuple[str, ...] = ()  # The keys of the inputs that make up `{shape}`.
    kernel: str = ""  # In a fused kernel, the name of the kernel that has this check.
    template: Template = ()
    # The helpers that the check is in, the innermost first, each with the place of its call.
    calls: tuple[tuple[str, Position], ...] = ()
    ids: int = 0  # How many of the statement's `details` are the ids of the work-item.


class Label:
    """The name of a `Block`, by which an `Exit` says which block it leaves."""


@node
class Statement:
    position: Position | None = field(default=None, kw_only=True)

    # Each kind of statement names the fields that hold atoms which it reads, and those that hold
    # other statements. Code that walks or rewrites IR then needs to know nothing else about it.
    operand_fields: ClassVar[tuple[str, ...]] = ()
    body_fields: ClassVar[tuple[str, ...]] = ()


Body = tuple[Statement, ...]


@node
class Assign(Statement):
    """Applies a pure operation from the table in `operations`, and assigns the result.

    If the target has SIMD lanes and an operand has none, that operand is used in every lane.
    `cannot_wrap` promises that an integer result fits its type.
    """

    target: Variable
    operation: str
    operands: tuple[Atom, ...]
    cannot_wrap: bool = False

    operand_fields = ("operands",)


@node
class Access(Statement):
    """The base of the statements that read or write an array.

    At first there is one index for each axis. After index flattening there is a single index. If
    the value has SIMD lanes and the index is a scalar, each lane touches the element `index + lane
    * step`. Lanes in which `mask` is false do nothing.

    The load and store vectoriser may leave two indices, a vector and a scalar. Each lane then
    touches a short row of neighbouring elements, which starts at the sum of the two. The value
    holds those rows in the layout of the operation `columns`.
    """

    buffer: Buffer
    indices: tuple[Atom, ...]
    step: int = field(default=1, kw_only=True)
    mask: Atom | None = field(default=None, kw_only=True)


@node
class Load(Access):
    target: Variable

    operand_fields = ("indices", "mask")


@node
class Store(Access):
    value: Atom
    # If this is true at run time, the store is non-temporal: it may bypass the cache.
    past_cache: Atom | None = field(default=None, kw_only=True)

    operand_fields = ("indices", "value", "mask", "past_cache")


@node
class Atomic(Access):
    """Updates one element in a single step that no other work-item can interrupt.

    `operation` is one of `operations.COMBINATIONS`, "exchange" or "compare_exchange". The last has
    two values, the expected one and then the new one. If the values are integers and the array
    holds floats, the operation acts on the element's bits.
    """

    operation: str
    values: tuple[Atom, ...]
    target: Variable | None = None  # It receives the element's old value.

    operand_fields = ("indices", "values")


@node
class Barrier(Statement):
    """Waits until the whole group gets here. Earlier writes are then visible to the group."""


@node
class Collective(Statement):
    """Combines a value over the whole group.

    A scan combines it only over this work-item and those before it in the group.
    """

    target: Variable
    operation: str
    value: Atom
    is_scan: bool

    operand_fields = ("value",)


@node
class If(Statement):
    condition: Atom
    body: Body
    otherwise: Body = ()

    operand_fields = ("condition",)
    body_fields = ("body", "otherwise")


@node
class Repeating(Statement):
    """The base of the two kinds of loop."""

    @property
    def carried(self) -> list[Variable]:
        """The variables whose value one round may hand to the next.

        In `for k in range(n): total += a[k]`, that is `total`: the body assigns it, and may read it
        before it has done so. This is worked out from the body, so no pass can leave it stale.
        """
        flow = _Flow()
        flow.follow(bodies(self)[0], set())
        return [each for each in flow.early_reads if each in flow.targets]


@node
class Loop(Repeating):
    """Repeats until an `Exit` leaves it."""

    body: Body

    body_fields = ("body",)


@node
class For(Repeating):
    """Counts like `range`. Code that makes one must ensure that `target + step` cannot wrap."""

    target: Variable
    start: Atom
    stop: Atom
    step: int
    body: Body
    # This marks a loop over work-items, whose rounds are independent of each other.
    is_parallel: bool = field(default=False, kw_only=True)
    # This marks a loop whose float sums have no promised order, as those of `row.sum()`.
    may_reorder: bool = field(default=False, kw_only=True)
    # This marks a loop that few work-items reach, as at an edge. No schedule is chosen for it.
    is_rare: bool = field(default=False, kw_only=True)

    operand_fields = ("start", "stop")
    body_fields = ("body",)


@node
class Block(Statement):
    """A body that an `Exit` can leave early."""

    label: Label
    body: Body

    body_fields = ("body",)


@node
class Exit(Statement):
    """Jumps to the end of an enclosing `Block`. `break`, `continue` and `return` become this."""

    label: Label


@node
class Index(Statement):
    """Checks an index, and assigns it to `target`. A negative index counts from the end.

    An index that is out of range fails, unless `failure` is None.
    """

    target: Variable
    index: Atom
    length: Atom
    failure: Failure | None

    operand_fields = ("index", "length")


@node
class Fits(Statement):
    """Fails unless the int64 `value` is in the range of `type`."""

    value: Atom
    type: Type
    failure: Failure

    operand_fields = ("value",)


@node
class Fail(Statement):
    """Reports a failure with two int64 values for its message, and ends the work-item."""

    failure: Failure
    value: Atom
    limit: Atom
    details: tuple[Atom, ...] = ()  # The work-item's ids, and then the numbers of the template.

    operand_fields = ("value", "limit", "details")


@node
class Print(Statement):
    """Prints a line. `values` are the numbers of the template."""

    template: Template
    values: tuple[Atom, ...]

    operand_fields = ("values",)


@node
class Probe(Statement):
    """Tells `ht.debug` what the user wrote. Only its translations have these, and it removes them.

    `kind` is "float" or "int" for an operation, whose `values` are its operands and then its
    `results` many results. It is "new" where `buffer` is made.
    """

    kind: str
    operation: str = ""
    values: tuple[Atom, ...] = ()
    results: int = 1
    buffer: Buffer | None = None

    operand_fields = ("values",)


@node
class Call(Statement):
    """Calls a backend's function: `report`, `reserve`, `safepoint` or `next_slot`."""

    function: str
    buffer: Buffer
    operands: tuple[Atom, ...]
    target: Variable | None = None

    operand_fields = ("operands",)


@node
class Break(Statement):
    """Leaves the innermost loop. Only the `exits` pass makes these."""


@node
class Return(Statement):
    """Leaves the generated function."""


def bodies(statement: Statement) -> list[Body]:
    return [getattr(statement, name) for name in statement.body_fields]


def operands(statement: Statement) -> list[Atom]:
    found: list[Atom] = []
    for name in statement.operand_fields:
        value = getattr(statement, name)
        if isinstance(value, tuple):
            found += value
        elif value is not None:
            found.append(value)
    return found


class _Flow:
    """Follows a body, and notes the mutable variables that it may read before assigning them."""

    def __init__(self) -> None:
        self.early_reads: dict[Variable, None] = {}  # in the order of their first read
        self.targets: set[Variable] = set()
        self._at_exits: dict[Label, list[set[Variable]]] = {}

    def follow(self, body: Body, assigned: set[Variable]) -> list[set[Variable]]:
        """Return the variables that are certainly assigned at the body's end.

        The set comes in a list, which is empty if control never gets there.
        """
        for statement in body:
            reads = (each for each in operands(statement) if isinstance(each, Variable))
            self.early_reads |= {
                each: None for each in reads if each.mutable and each not in assigned
            }
            ends = [end for inner in bodies(statement) for end in self.follow(inner, set(assigned))]
            if isinstance(statement, Exit):
                self._at_exits.setdefault(statement.label, []).append(assigned)
            if isinstance(statement, Block):
                ends += self._at_exits.pop(statement.label, [])
            if isinstance(statement, If | Block) and ends:
                assigned = set.intersection(*ends)
            elif isinstance(statement, If | Block | Loop | Exit | Fail | Return):
                return []
            elif isinstance(statement, Assign) and statement.target.mutable:
                assigned.add(statement.target)
                self.targets.add(statement.target)
        return [assigned]


class Axis(NamedTuple):
    """One axis of a launch.

    The whole launch has `size` ids on this axis. It may be run in several parts, and this part runs
    `extent` ids, starting at `origin`.
    """

    id: Variable
    origin: Input
    extent: Input
    size: Input
    side: int  # A group's length on this axis. `id` is `group * side + local`.
    group: Variable
    local: Variable


@node
class Function:
    """A kernel. Its body is one work-item's code, until passes map work-items to threads."""

    name: str
    axes: tuple[Axis, ...]
    body: Body
    # The shape of a group, if its work-items cooperate. Each part of a launch then consists of
    # whole groups.
    group: tuple[int, ...] | None = None


# Inputs that belong to the runtime, not to any parameter.
ERRORS = Buffer("errors", "errors", INT64)
PRINTED = Buffer("printed", "printed", INT64)
WATCH = Buffer("watch", "watch", INT64)  # It tells a CPU thread's safepoints when to stop.
LAUNCH_ID = Input("launch_id", INT32, key="launch_id")
BEGIN = Input("begin", INT64, key="begin")
END = Input("end", INT64, key="end")
STAGE = Input("stage", INT32, key="stage")
RUNTIME_INPUTS = (ERRORS, PRINTED, WATCH, LAUNCH_ID, BEGIN, END, STAGE)
PARTIALS = "partials"


def partials(type: Type) -> Buffer:
    """The memory in which one stage of a program leaves results for the next, seen as one type.

    Every such buffer starts at the same address. Its contents are unspecified when a launch begins.
    """
    return Buffer(PARTIALS, PARTIALS, type, strides=(Constant(1, INT64),))


def is_rare(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.is_rare
