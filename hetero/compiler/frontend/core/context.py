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
    """One way to reach a join: where its assignments go, and the variables on that way."""

    place: Draft
    variables: Variables
    loop_depth: int


@dataclass
class Target:
    """Where `break`, `continue` or `return` leads."""

    label: ir.Label = field(default_factory=ir.Label)
    edges: list[Edge] = field(default_factory=list)


class Loop(NamedTuple):
    breaks: Target
    continues: Target


@dataclass
class Frame:
    """One call of the kernel or of a helper."""

    function: FunctionType
    lines: list[str] | None  # None for the compiler's own routines, which errors never show
    caller: ir.Position | None
    variables: Variables
    reachable: bool = True
    returns: Target = field(default_factory=Target)
    loops: list[Loop] = field(default_factory=list)
    settling: int = 0  # how many loops round this place may still be translated again
    unset_reads: list[tuple[Exception, ir.Position | None]] = field(default_factory=list)


class Context(Builder, ABC):
    def __init__(
        self, signature: Signature, axes: tuple[ir.Axis, ...], sizes: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.sizes = sizes  # of the launch that is being compiled for
        self.fixed: dict[str, int] = {}  # those that are compiled in, as lengths of vectors
        # For the length of a slice: that of its axis, and its start, stop and step.
        self.slices: dict[ir.Atom, tuple[ir.Atom | None, ...]] = {}
        self.definitions: dict[ir.Atom, tuple[str, tuple[ir.Atom, ...]]] = {}
        self.signature = signature
        self.axes = axes
        self.axes_asked: set[int] = set()
        self.frames: list[Frame] = []
        self.loop_depth = 0
        self.unsigned_operands = 0  # how often a Python int variable has had to become a uint64
        self.lists: list[Any] = []  # by number
        self.scratch: list[ir.Buffer] = []  # the local and private arrays so far
        self.cooperates = False  # whether a group has to run together
        self.assigning: str | None = None  # the variable that is being assigned, to name arrays
        self.captures: dict[tuple[int, str], captures.Capture] = {}
        self.warnings: dict[ir.Position | None, str] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def execute(self, statements: Sequence[ast.stmt]) -> None: ...

    @abstractmethod
    def inline(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value: ...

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
        if lines := self.frame.lines:
            text = lines[node.lineno - 1]
            stop = node.end_col_offset if node.end_lineno == node.lineno else None
            filename = self.frame.function.__code__.co_filename
            self.position = ir.Position(
                filename, node.lineno, text, node.col_offset, stop or len(text.encode())
            )

    def capture(self, owner: object, name: str) -> object:
        value = captures.read(owner, name)
        if self.frame.lines:
            self.captures[id(owner), name] = captures.Capture(owner, name, value)
        return value

    @contextmanager
    def repeating(self, loop: ir.For | ir.Loop) -> Iterator[None]:
        self.loop_depth += 1
        try:
            with self.inside(loop):
                yield
        finally:
            self.loop_depth -= 1

    def edge(self, variables: Variables) -> Edge:
        return Edge(self.placeholder(), variables, self.loop_depth)

    def jump(self, target: Target, variables: Variables) -> None:
        target.edges.append(self.edge(variables))
        self.add(ir.Exit(target.label))
        self.frame.reachable = False

    def failure(self, exception: type[Exception], message: str) -> ir.Failure:
        return ir.Failure(exception, message, self.position)

    def derived_type(self, dtype: np.dtype[Any], weak: bool = False) -> NumberType:
        """A type that promotion gave. It is single precision where the device has no double."""
        if dtype.char in "dD" and not self.signature.float64:
            dtype = np.dtype(dtype.char.replace("d", "f").replace("D", "F"))
        return NumberType(canonical(dtype), weak)

    def named_type(self, dtype: np.dtype[Any], what: str) -> NumberType:
        """A type that the user chose, which is never lowered."""
        if dtype.char in "dD" and not self.signature.float64:
            raise DeviceError(
                f"{what} is {dtype}, but the device has no float64. "
                "Use single precision, or another device."
            )
        return NumberType(canonical(dtype))
