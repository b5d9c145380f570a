"""The state of one translation, which every part of the front end writes to."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.frontend import captures
from hetero.compiler.frontend.core.values import Origin, Reading, Rounds, Scope, Value, View
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Draft, Operand, integer
from hetero.compiler.kernel_ir import GivenArguments, SizeTest
from hetero.compiler.signature import NumberType, Signature, canonical
from hetero.language.errors import DeviceError

Variables = dict[str, Value]


class Edge(NamedTuple):
    """One path into a *join*, a place where paths meet.

    `variables` are the values at the end of that path. `place` is an empty spot there, which later
    gets the assignments that carry those values across the join.
    """

    place: Draft
    variables: Variables
    loop_depth: int


@dataclass
class JumpTarget:
    """The place that a `break`, `continue` or `return` jumps to, and the paths that reach it."""

    label: ir.Label = field(default_factory=ir.Label)
    edges: list[Edge] = field(default_factory=list)


class LoopTargets(NamedTuple):
    """The places that `break` and `continue` jump to in one loop."""

    breaks: JumpTarget
    continues: JumpTarget


class SliceFacts(NamedTuple):
    """How a slice was written. An end that was left out is None."""

    whole: ir.Atom  # the length of its axis
    start: ir.Atom | None
    stop: ir.Atom | None
    step: ir.Atom


@dataclass
class Frame:
    """The state of the kernel's own function, of one call of a helper, or of a comprehension."""

    function: FunctionType
    # The source; None for the compiler's own routines, which errors never show.
    lines: list[str] | None
    scope: Scope
    site: Hashable  # the calls that lead here
    node: ast.FunctionDef | ast.Lambda | None = None  # None for a comprehension
    caller: ir.Position | None = None
    # The caller's variables, if this call cannot change them and so has started without them.
    hidden: Variables = field(default_factory=dict)
    returns: JumpTarget = field(default_factory=JumpTarget)
    loops: list[LoopTargets] = field(default_factory=list)
    settling: int = 0  # how many of the enclosing loops may still be translated again
    unset_reads: list[tuple[Exception, ir.Position | None]] = field(default_factory=list)
    is_numbas: bool = False  # whether the function was written for numba, whose integers widen
    consumer: Rounds | None = None  # for a generator function, what is done with each item

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


class Context(Builder, ABC):
    """Builds the IR of one kernel, and holds what the translation has found out so far."""

    def __init__(
        self,
        signature: Signature,
        axes: tuple[ir.Axis, ...],
        arguments: GivenArguments,
        in_memory: Mapping[Hashable, str],
    ) -> None:
        super().__init__()
        self.signature, self.axes = signature, axes
        self.start = self.placeholder()  # for code that has to come before all else

        # --- what the kernel depends on
        self.arguments = arguments  # those of the launch that caused this compile
        self.fixed: dict[str, int] = {}  # the sizes and integers that are compiled in
        self.answers: dict[SizeTest, bool] = {}  # what else the code relies on of the sizes
        self.captures: dict[tuple[int, str, bool], captures.Capture] = {}
        self.changing: set[ir.Atom] = set()  # the inputs that stand for captured numbers
        self.read_only: dict[ir.Buffer, str] = {}  # such as captured arrays, with the reasons
        self.axes_asked: set[int] = set()

        # --- how integers were computed, which `arrays/lengths.py` reads
        self.definitions: dict[ir.Atom, tuple[str, tuple[ir.Atom, ...]]] = {}
        self.alternatives: dict[ir.Atom, tuple[ir.Atom, ...]] = {}  # for a join, by path
        self.guesses: dict[ir.Atom, ir.Atom] = {}  # for a length in a loop, that before the loop
        self.slices: dict[ir.Atom, SliceFacts] = {}  # by the slice's length
        self.slice_starts: dict[ir.Atom, ir.Atom] = {}  # the length, by the slice's first index

        # --- the present path
        self.variables: Variables = {}
        self.reachable = True
        self.frames: list[Frame] = []
        self.node: ast.AST | None = None
        self.loop_depth = 0
        self.is_probed = signature.is_debugged  # False inside the recipe of one operation
        self.is_differentiated = signature.is_differentiated  # False inside a derivative
        self.open_breaks: list[JumpTarget] = []
        self.assigning: str | None = None  # the variable being assigned; a new array takes its name

        # --- arrays and objects; see `ownership.py` and `identities.py`
        self.in_memory = in_memory  # the sites whose arrays go in private memory, with the reasons
        self.clock = count()
        self.stored_at: dict[ir.Buffer | None, int] = {}  # None stands for a barrier
        self.written_at: dict[Hashable, int] = {}  # for the sites that make vectors
        self.uses: list[tuple[frozenset[Reading], frozenset[Origin], ir.Position | None]] = []
        self.used_up: set[Origin] = set()  # iterators
        self.serials: ir.Variable | None = None
        self.scratch: list[ir.Buffer] = []  # the local and private arrays so far

        self.widened: dict[ir.Buffer, ir.Buffer] = {}  # see `halves.widened`
        self.unsigned_operands = 0  # how often a Python int variable was converted to uint64
        self.lists: list[Any] = []  # the lists that the kernel appends to, by `ListType.number`
        self.cooperates = False  # whether the work-items of a group must run together
        self.warnings: dict[ir.Position | None, str] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value:
        """Translate an expression, and return its value."""

    @abstractmethod
    def execute(self, statements: Sequence[ast.stmt]) -> None:
        """Translate statements, until one of them jumps away."""

    @abstractmethod
    def inline(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value:
        """Translate a call of a Python function or a `Closure`, by translating its body here."""

    @abstractmethod
    def call(self, callee: Value, /, *arguments: Value, **keywords: Value) -> Value:
        """Translate a call of any value."""

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value:
        """Translate `owner.name`."""

    @abstractmethod
    def bind(self, target: ast.expr, value: Value) -> None:
        """Translate `target = value`."""

    @abstractmethod
    def as_argument(self, owner: object, name: str, label: str) -> Value:
        """Make a value from outside the kernel an argument, which each launch reads anew."""

    @abstractmethod
    def loaded(self, view: View) -> Value:
        """Load a view if it is small, and otherwise return it as it is."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def site(self) -> Hashable:
        """Names the present expression in a way that stays the same in another translation."""
        return (self.frame.site, self.node) if self.frames else None

    def origin(self) -> Origin:
        return Origin(self.site, next(self.clock))

    def all_variables(self) -> Iterator[Value]:
        for variables in (*(frame.hidden for frame in self.frames), self.variables):
            yield from variables.values()

    def emit(self, operation: str, *operands: Operand, **options: Any) -> ir.Atom:
        result = super().emit(operation, *operands, **options)
        last = self.draft[-1] if self.draft else None
        if isinstance(last, ir.Assign) and last.target is result:
            self.definitions[result] = (last.operation, last.operands)
        return result

    def differentiate_as(self, value: ir.Atom, like: ir.Atom | float) -> ir.Atom:
        """Return `value`. For a gradient, it gets the derivative of `like` in place of its own."""
        if self.is_differentiated and value.type.is_float:
            return self.emit("differentiate_as", value, like)
        return value

    @contextmanager
    def without_derivatives(self) -> Iterator[None]:
        outer, self.is_differentiated = self.is_differentiated, False
        try:
            yield
        finally:
            self.is_differentiated = outer

    def add(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Store | ir.Atomic | ir.Barrier):
            self.stored_at[getattr(statement, "buffer", None)] = next(self.clock)
        super().add(statement)

    def point_at(self, node: ast.expr | ast.stmt | ast.pattern) -> None:
        """Make `node` the place that errors and new statements refer to."""
        self.node = node
        if lines := self.frame.lines:
            text = lines[node.lineno - 1]
            stop = node.end_col_offset if node.end_lineno == node.lineno else None
            filename = self.frame.function.__code__.co_filename
            self.position = ir.Position(
                filename, node.lineno, text, node.col_offset, stop or len(text.encode())
            )

    def capture(self, owner: object, name: str, may_change: bool = True, label: str = "") -> object:
        """Read a value from outside the kernel, and note it so that a launch can see it change."""
        value = captures.read(owner, name)
        # No program rebinds the names in hetero's own modules, or reloads their functions.
        reader = owner if isinstance(owner, FunctionType) else self.frame.function
        may_change &= not str(reader.__globals__.get("__name__")).startswith("hetero.")
        if self.frame.lines or isinstance(owner, type):
            capture = captures.Capture(owner, name, value, may_change, label)
            self.captures[id(owner), name, False] = capture
        return value

    @contextmanager
    def repeating(self, loop: ir.For | ir.Loop) -> Iterator[None]:
        """Add `loop`. The statements that the `with` block writes become its body."""
        self.loop_depth += 1
        try:
            with self.inside(loop):
                yield
        finally:
            self.loop_depth -= 1

    def edge(self, variables: Variables) -> Edge:
        return Edge(self.placeholder(), variables, self.loop_depth)

    def jump(self, target: JumpTarget, variables: Variables) -> None:
        target.edges.append(self.edge(variables))
        self.add(ir.Exit(target.label))
        self.reachable = False

    def work_item(self) -> tuple[ir.Atom, ...]:
        return tuple(axis.id for axis in self.axes[: self.signature.rank])

    def calls(self) -> tuple[tuple[str, ir.Position], ...]:
        """Return the user's helpers that are running, the innermost first, with their calls."""
        frames = reversed(self.frames)
        return tuple((each.name, each.caller) for each in frames if each.caller and each.lines)

    def failure(self, exception: type[Exception], message: str) -> ir.Failure:
        return ir.Failure(exception, message, self.position, calls=self.calls())

    def require_at_most(
        self, value: ir.Atom, most: ir.Atom, message: str, exception: type[Exception] = ValueError
    ) -> None:
        """Check that a length is at most `most`, which the message may show as `{last}`.

        This is written as the check of an index, since the range analysis knows how to prove those.
        """
        limit, failure = self.emit("add", most, integer(1)), self.failure(exception, message)
        self.add(ir.Index(ir.Variable("length", value.type), value, limit, failure))

    def derived_type(self, dtype: np.dtype[Any], weak: bool = False) -> NumberType:
        """Return a type that promotion chose, in single precision if the device lacks float64."""
        if dtype.char in "dD" and not self.signature.float64:
            dtype = np.dtype(dtype.char.replace("d", "f").replace("D", "F"))
        return NumberType(canonical(dtype), weak)

    def named_type(self, dtype: np.dtype[Any], what: str) -> NumberType:
        """Return a type that the user chose. If the device lacks it, raise a `DeviceError`."""
        if dtype.char in "dD" and not self.signature.float64:
            raise DeviceError(
                f"{what} is {dtype}, but the device has no float64. "
                "Use single precision, or another device."
            )
        return NumberType(canonical(dtype))
