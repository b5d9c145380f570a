"""The entry point of the front end. It translates a kernel and its helpers, and reports errors."""

import ast
import inspect
import operator
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from types import FunctionType
from typing import Any, NoReturn

from hetero.compiler.frontend import captures, source
from hetero.compiler.frontend.aggregates import chunks, lists
from hetero.compiler.frontend.arrays import elements, memory
from hetero.compiler.frontend.core import limits, ownership
from hetero.compiler.frontend.core.context import Context, Frame
from hetero.compiler.frontend.core.values import (
    Breakpoint,
    Diagnostic,
    Lazy,
    MissingGroup,
    NeedsMemory,
    Origin,
    Record,
    Tuple,
    Value,
    Vector,
    View,
    first_element,
    holding,
)
from hetero.compiler.frontend.inlining import Inliner
from hetero.compiler.frontend.objects import attributes
from hetero.compiler.frontend.parameters import Parameters
from hetero.compiler.frontend.syntax import assignments, calls, names
from hetero.compiler.frontend.syntax.comprehensions import COMPREHENSIONS
from hetero.compiler.frontend.syntax.expressions import EXPRESSIONS
from hetero.compiler.frontend.syntax.loops import LOOPS
from hetero.compiler.frontend.syntax.statements import STATEMENTS
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Operand, freeze
from hetero.compiler.ir.printer import traceback
from hetero.compiler.kernel_ir import GivenArguments, KernelIR, launch_axes
from hetero.compiler.signature import RESERVE, Signature
from hetero.language.errors import BreakpointError, CompileError, DeviceError

_STATEMENTS = STATEMENTS | LOOPS
_EXPRESSIONS = EXPRESSIONS | COMPREHENSIONS

_EXCEPTIONS: dict[type, type[Exception]] = {MissingGroup: ValueError, Breakpoint: BreakpointError}
_OUTSIDE_THE_SUBSET: list[tuple[tuple[type, ...], str, str]] = [
    ((ast.Dict, ast.DictComp), "a dict", "Use a dataclass, a named tuple or an array."),
    ((ast.ClassDef, ast.AsyncFunctionDef), "this definition", "Put it outside the kernel."),
    ((ast.Import, ast.ImportFrom), "an import", "Import outside the kernel."),
    ((ast.Try,), "`try`", "Test for the case with `if`."),
    ((ast.Global,), "assigning a global", "Store into an array argument."),
    ((ast.Delete,), "`del`", "Leave it out: variables cost nothing."),
]


def translate(kernel: FunctionType, signature: Signature, arguments: GivenArguments) -> KernelIR:
    """Translate a kernel to IR for one signature, for a launch with these arguments."""
    in_memory: dict[Hashable, str] = {}
    while True:
        translator = _Translator(signature, arguments, in_memory)
        try:
            return translator.kernel_ir(kernel)
        except (Diagnostic, source.MissingSourceError) as diagnostic:
            if isinstance(diagnostic, NeedsMemory) and diagnostic.sites - in_memory.keys():
                in_memory |= dict.fromkeys(diagnostic.sites, translator.reason())
                continue
            exception = _EXCEPTIONS.get(type(diagnostic), CompileError)
            problem: Exception = exception(translator.explain(kernel, str(diagnostic)))
        except DeviceError as error:
            problem = DeviceError(translator.explain(kernel, str(error)))
        except RecursionError:
            problem = CompileError(
                translator.explain(kernel, "this is nested too deeply. Split it up.")
            )
        raise problem  # raised outside `except`, so that the traceback omits the compiler's frames


def parameter_names(function: FunctionType) -> list[str]:
    return list(inspect.signature(function, follow_wrapped=False).parameters)


class _Translator(Context):
    def __init__(
        self, signature: Signature, arguments: GivenArguments, in_memory: Mapping[Hashable, str]
    ) -> None:
        super().__init__(
            signature, launch_axes(signature.rank, signature.group), arguments, in_memory
        )
        self._steps = 0
        self._parameters, self._inliner = Parameters(self), Inliner(self)

    def kernel_ir(self, kernel: FunctionType) -> KernelIR:
        signature = self.signature
        pairs = zip(parameter_names(kernel), signature.arguments, strict=True)
        variables = {name: self._parameters.value(name, type) for name, type in pairs}
        is_twofold = signature.appending != RESERVE
        with chunks.in_chunks(self, signature.chunk) if is_twofold else nullcontext():
            self._inliner.run(self._inliner.frame_for(kernel), variables, shares=False)
        with self.into(self.start):
            self.divide_ids()
        body = freeze(self.draft)
        limits.check_body(self, body)
        return KernelIR(
            ir.Function(
                kernel.__name__, self.axes, body, signature.group if self.cooperates else None
            ),
            self._parameters.buffers,
            frozenset(self.axes_asked),
            self.fixed,
            self.warnings,
            lists.directives(self),
            tuple(self.captures.values()),
            tuple(self.answers.items()),
        )

    def emit(self, operation: str, *operands: Operand, **options: Any) -> ir.Atom:
        self._step()
        return super().emit(operation, *operands, **options)

    def _step(self) -> None:
        self._steps += 1
        limits.check_steps(self, self._steps)

    def evaluate(self, node: ast.expr) -> Value:
        outer = self.position, self.node
        self.point_at(node)
        self._step()
        value = _EXPRESSIONS.get(type(node), _refuse)(self, node)
        if isinstance(value, Vector):
            ownership.note_use(self, value)
        if self.frame.lines and not isinstance(node, ast.Name):
            value = self._with_origins(value, (self.frame.site, node))
        self.position, self.node = outer
        return value

    def _with_origins(self, value: Value, site: Hashable) -> Value:
        """Give a new array its origin, or put it in memory if an earlier try asked for that."""
        if isinstance(value, Tuple) and isinstance(site, tuple) and isinstance(site[-1], ast.Call):
            items = [self._with_origins(e, (site, n)) for n, e in enumerate(value.items)]
            return value if all(map(operator.is_, items, value.items)) else holding(value, items)
        if not isinstance(value, Vector | Lazy) or value.origins or _has_records(value):
            return value
        if site in self.in_memory:
            return memory.kept(self, value, self.in_memory[site])
        return value._replace(origins=frozenset({Origin(site, next(self.clock))}))

    def reason(self) -> str:
        """Say why an array has just been found to need memory."""
        line = f"line {self.position.line}" if self.position else "a later line"
        return f"at {line} this array is written, crosses a branch or loop, or outlives an operand"

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        frame, depth = self.frame, len(self.frames)
        for node in statements:
            if not self.reachable:
                return
            self.point_at(node)
            self._step()
            variables, settling, breaks = self.variables, frame.settling, len(self.open_breaks)
            try:
                _STATEMENTS.get(type(node), _refuse)(self, node)
            except names.UnsetVariable as error:
                if not settling or any(
                    each.node and not each.scope.parent and each.lines
                    for each in self.frames[depth:]
                ):
                    raise
                frame.unset_reads.append((error, self.position))
                del self.frames[depth:], self.open_breaks[breaks:]
                self.variables, frame.settling, self.reachable = variables, settling, True

    def inline(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value:
        return self._inliner.call(function, arguments, keywords)

    def call(self, callee: Value, /, *arguments: Value, **keywords: Value) -> Value:
        return calls.invoke(self, callee, arguments, keywords)

    def attribute(self, owner: Value, name: str) -> Value:
        return attributes.attribute(self, owner, name)

    def bind(self, target: ast.expr, value: Value) -> None:
        assignments.bind(self, target, value)

    def as_argument(self, owner: object, name: str, label: str) -> Value:
        return self._parameters.captured(owner, name, label)

    def loaded(self, view: View) -> Value:
        array = elements.as_array(self, view) if view.shape else view
        return (
            elements.copied(self, array)
            if elements.is_small(elements.shape_of(array)) and view.shape
            else view
        )

    def divide_ids(self) -> None:
        """Compute the group ids and local ids from the global ids, if groups do not cooperate.

        Such a kernel needs no real groups, so any part of its launch can run separately.
        """
        self.position = None
        for axis in self.axes if self.signature.group and not self.cooperates else ():
            self.assign(axis.group, self.emit("floor_divide", axis.id, axis.side))
            self.assign(axis.local, self.emit("mod", axis.id, axis.side))

    def explain(self, kernel: FunctionType, problem: str) -> str:
        """Return a message with the kernel's name, the line, and the calls leading there."""
        frames, position = list(self.frames), self.position
        # The user cannot fix a line inside a library, so the error points at the call of it.
        while len(frames) > 1 and _is_library(frames[-1]) and not all(map(_is_library, frames)):
            if (frame := frames.pop()).lines:
                problem, position = _cannot_call(frame.function), frame.caller
        calls = [
            (each.name, each.caller) for each in reversed(frames) if each.caller and each.lines
        ]
        return "\n".join([f"in kernel `{kernel.__name__}`: {problem}", *traceback(position, calls)])


def _has_records(array: Vector | Lazy) -> bool:
    return isinstance(array, Vector) and isinstance(first_element(array), Record)


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _is_library(frame: Frame) -> bool:
    return captures.is_library(_package(frame.function))


def _cannot_call(function: FunctionType) -> str:
    name = function.__name__
    if _package(function) != "hetero":
        cure = "Write it as arithmetic and loops, or compute it before the launch."
    else:
        cure = calls.INSTEAD.get(name, "Call it before or after the launch.")
    return f"`{name}` of {_package(function)} cannot be called like this in a kernel. {cure}"


def _refuse(context: Context, node: Any) -> NoReturn:
    for kinds, what, cure in _OUTSIDE_THE_SUBSET:
        if isinstance(node, kinds):
            raise Diagnostic(f"{what} is not supported in a kernel. {cure}")
    raise Diagnostic(
        "this is not supported in a kernel. Use assignments, `if` and loops on numbers."
    )
