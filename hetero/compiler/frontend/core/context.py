"""The state of one translation, which every part of the front end writes to."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.frontend import captures
from hetero.compiler.frontend.core.values import Value
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, Draft, Operand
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


@dataclass
class Frame:
    """The state of the kernel's own function, or of one call of a helper that is being inlined."""

    function: FunctionType
    # The source; None for the compiler's own routines, which errors never show.
    lines: list[str] | None
    caller: ir.Position | None
    variables: Variables
    reachable: bool = True
    returns: JumpTarget = field(default_factory=JumpTarget)
    loops: list[LoopTargets] = field(default_factory=list)
    settling: int = 0  # how many of the enclosing loops may still be translated again
    unset_reads: list[tuple[Exception, ir.Position | None]] = field(default_factory=list)


class Context(Builder, ABC):
    """Builds the IR of one kernel, and holds what the translation has found out so far."""

    def __init__(
        self, signature: Signature, axes: tuple[ir.Axis, ...], sizes: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.sizes = sizes  # the sizes of the launch that caused this compile
        self.fixed: dict[str, int] = {}  # the sizes that are compiled in, as vectors' lengths
        # The sizes that were too large to compile in, each with its limit.
        self.too_long: set[tuple[str, int]] = set()
        # Maps the length of each slice to the length of its axis, and to its start, stop and step.
        self.slices: dict[ir.Atom, tuple[ir.Atom | None, ...]] = {}
        self.definitions: dict[ir.Atom, tuple[str, tuple[ir.Atom, ...]]] = {}
        self.signature = signature
        self.axes = axes
        self.axes_asked: set[int] = set()
        self.frames: list[Frame] = []
        self.loop_depth = 0
        self.unsigned_operands = 0  # how often a Python int variable was converted to uint64
        self.lists: list[Any] = []  # the lists that the kernel appends to, by `ListType.number`
        self.scratch: list[ir.Buffer] = []  # the local and private arrays so far
        self.cooperates = False  # whether the work-items of a group must run together
        self.assigning: str | None = None  # the variable being assigned; a new array takes its name
        self.captures: dict[tuple[int, str], captures.Capture] = {}
        self.warnings: dict[ir.Position | None, str] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value:
        """Translate an expression, and return its value."""

    @abstractmethod
    def execute(self, statements: Sequence[ast.stmt]) -> None:
        """Translate statements, until one of them jumps away."""

    @abstractmethod
    def inline(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value:
        """Translate a call of a Python function, by translating its body here."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def emit(self, operation: str, *operands: Operand, **options: Any) -> ir.Atom:
        result = super().emit(operation, *operands, **options)
        last = self.draft[-1] if self.draft else None
        if isinstance(last, ir.Assign) and last.target is result:
            self.definitions[result] = (last.operation, last.operands)
        return result

    def point_at(self, node: ast.expr | ast.stmt) -> None:
        """Make `node` the place that errors and new statements refer to."""
        if lines := self.frame.lines:
            text = lines[node.lineno - 1]
            stop = node.end_col_offset if node.end_lineno == node.lineno else None
            filename = self.frame.function.__code__.co_filename
            self.position = ir.Position(
                filename, node.lineno, text, node.col_offset, stop or len(text.encode())
            )

    def capture(self, owner: object, name: str, may_change: bool = True) -> object:
        """Read a value from outside the kernel, and note it so that a launch can see it change."""
        value = captures.read(owner, name)
        # No program rebinds the names in hetero's own modules, or reloads their functions.
        reader = owner if isinstance(owner, FunctionType) else self.frame.function
        may_change &= not str(reader.__globals__.get("__name__")).startswith("hetero.")
        if self.frame.lines:
            self.captures[id(owner), name] = captures.Capture(owner, name, value, may_change)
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
        self.frame.reachable = False

    def failure(self, exception: type[Exception], message: str) -> ir.Failure:
        return ir.Failure(exception, message, self.position)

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
