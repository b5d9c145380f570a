"""The entry point of the front end. It translates a kernel and its helpers, and reports errors."""

import ast
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from types import FunctionType
from typing import Any, NoReturn

from hetero.caching import cached_property
from hetero.compiler.frontend import source
from hetero.compiler.frontend.aggregates import chunks, lists
from hetero.compiler.frontend.core import joins, limits
from hetero.compiler.frontend.core.context import Context, Frame, Variables
from hetero.compiler.frontend.core.values import NONE, Diagnostic, MissingGroup, Tuple, Value
from hetero.compiler.frontend.numbers import complex_routines, routines
from hetero.compiler.frontend.parameters import Parameters
from hetero.compiler.frontend.syntax import calls, names
from hetero.compiler.frontend.syntax.expressions import EXPRESSIONS
from hetero.compiler.frontend.syntax.loops import LOOPS
from hetero.compiler.frontend.syntax.statements import STATEMENTS
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Operand, freeze
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.kernel_ir import KernelIR, launch_axes
from hetero.compiler.signature import RESERVE, Signature
from hetero.language.errors import CompileError, DeviceError

_STATEMENTS = STATEMENTS | LOOPS
_OWN_MODULES = (routines.__name__, complex_routines.__name__, "hetero.random")
_LIBRARIES = {"hetero", "numpy", "scipy", *sys.stdlib_module_names}

_OUTSIDE_THE_SUBSET: list[tuple[tuple[type, ...], str, str]] = [
    (
        (ast.List, ast.Set, ast.Dict),
        "a list, set or dict",
        "Use a tuple, or pass an array or a ht.List.",
    ),
    (
        (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
        "a comprehension",
        "Write a `for` loop.",
    ),
    ((ast.Lambda, ast.FunctionDef, ast.ClassDef), "a definition", "Define it outside the kernel."),
    ((ast.Import, ast.ImportFrom), "an import", "Import outside the kernel."),
    ((ast.Raise,), "`raise`", 'Use `assert condition, "message"`.'),
    ((ast.Try, ast.With), "`try` or `with`", "Test for the case with `if`."),
    ((ast.Global, ast.Nonlocal), "assigning outer variables", "Store into an array argument."),
    ((ast.JoinedStr,), "an f-string", 'Pass the parts to print: print("x =", x).'),
    ((ast.NamedExpr,), "`:=`", "Assign on a line of its own."),
    ((ast.Match,), "`match`", "Use `if` and `elif`."),
    ((ast.Yield, ast.YieldFrom), "`yield`", "Store results into an array argument."),
    ((ast.Delete,), "`del`", "Leave it out: variables cost nothing."),
]


def translate(kernel: FunctionType, signature: Signature, sizes: Mapping[str, Any]) -> KernelIR:
    """Translate a kernel to IR for one signature. `sizes` are those of the launch that needs it."""
    translator = _Translator(signature, launch_axes(signature.rank, signature.group), sizes)
    parameters = Parameters(translator)
    start, is_twofold = translator.placeholder(), signature.appending != RESERVE
    try:
        pairs = zip(parameter_names(kernel), signature.arguments, strict=True)
        variables = {name: parameters.value(name, type) for name, type in pairs}
        with chunks.in_chunks(translator, signature.chunk) if is_twofold else nullcontext():
            translator.run(kernel, variables)
        with translator.into(start):
            translator.divide_ids()
        body = freeze(translator.draft)
        limits.check_body(translator, body)
    except (Diagnostic, source.MissingSourceError) as diagnostic:
        exception = ValueError if isinstance(diagnostic, MissingGroup) else CompileError
        problem: Exception = exception(translator.explain(kernel, str(diagnostic)))
    except DeviceError as error:
        problem = DeviceError(translator.explain(kernel, str(error)))
    except RecursionError:
        problem = CompileError(
            translator.explain(kernel, "this is nested too deeply. Split it up.")
        )
    else:
        group = signature.group if translator.cooperates else None
        return KernelIR(
            ir.Function(kernel.__name__, translator.axes, body, group),
            parameters.buffers,
            frozenset(translator.axes_asked),
            translator.fixed,
            translator.warnings,
            lists.directives(translator),
            tuple(translator.captures.values()),
            frozenset(translator.too_long),
        )
    raise problem  # raised outside `except`, so that the traceback omits the compiler's frames


def parameter_names(function: FunctionType) -> list[str]:
    return list(inspect.signature(function, follow_wrapped=False).parameters)


class _Translator(Context):
    _steps = 0

    @cached_property
    def _definition(self) -> Callable[[FunctionType], source.FunctionSource]:
        """A function that finds a helper's source only once, however often it is inlined."""
        return cache(source.definition)

    def emit(self, operation: str, *operands: Operand, **options: Any) -> ir.Atom:
        self._step()
        return super().emit(operation, *operands, **options)

    def _step(self) -> None:
        self._steps += 1
        limits.check_steps(self, self._steps)

    def evaluate(self, node: ast.expr) -> Value:
        outer = self.position
        self.point_at(node)
        self._step()
        value = EXPRESSIONS.get(type(node), _refuse)(self, node)
        if isinstance(value, Tuple) and isinstance(node, ast.Tuple):
            limits.check_tuple(value.items)
        self.position = outer
        return value

    def execute(self, statements: Sequence[ast.stmt]) -> None:
        frame = self.frame
        for node in statements:
            if not frame.reachable:
                return
            self.point_at(node)
            self._step()
            variables, settling = frame.variables, frame.settling
            try:
                _STATEMENTS.get(type(node), _refuse)(self, node)
            except names.UnsetVariable as error:
                if not settling or self.frame is not frame:
                    raise
                frame.unset_reads.append((error, self.position))
                frame.variables, frame.settling, frame.reachable = variables, settling, True

    def inline(self, function: Any, /, *arguments: Value, **keywords: Value) -> Value:
        name = function.__name__
        if len(self.frames) > limits.DEEPEST_CALL:
            raise Diagnostic(
                f"helpers may call each other {limits.DEEPEST_CALL} deep. Merge some of them."
            )
        if sum(frame.function is function for frame in self.frames) > 1:
            raise Diagnostic(f"`{name}` calls itself, and kernels have no recursion. Write a loop.")
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as mismatch:
            raise Diagnostic(f"{name}(): {mismatch}.") from None
        variables: Variables = {}
        for parameter in signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Diagnostic(f"`{name}` takes **{parameter.name}. Name each parameter instead.")
            if parameter.kind is parameter.VAR_POSITIONAL:
                limits.check_tuple(given.get(parameter.name, ()))
                variables[parameter.name] = Tuple(given.get(parameter.name, ()))
            elif parameter.name in given:
                variables[parameter.name] = given[parameter.name]
            else:
                # These defaults are in a dict, which can change in place.
                if parameter.kind is parameter.KEYWORD_ONLY and not _is_own(function):
                    self.capture(function.__kwdefaults__, parameter.name)
                variables[parameter.name] = names.from_python(
                    self, parameter.default, parameter.name
                )
        return self.run(function, variables)

    def run(self, function: FunctionType, variables: Variables) -> Value:
        """Translate the body of a function, given its parameters' values, and return its result."""
        if inspect.iscoroutinefunction(function):
            raise Diagnostic(f"`{function.__name__}` is async. Define it with a plain `def`.")
        node, lines = self._definition(function)
        frame = Frame(function, None if _is_own(function) else lines, self.position, variables)
        self.frames.append(frame)
        # A notebook's autoreload replaces these.
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, attribute) is not None:
                self.capture(function, attribute)
        with self.inside(ir.Block(frame.returns.label, ())):
            if isinstance(node, ast.Lambda):
                self.execute([ast.copy_location(ast.Return(node.body), node.body)])
            else:
                self.execute(node.body)
            if frame.reachable:
                frame.returns.edges.append(self.edge({joins.RESULT: NONE}))
        self.frames.pop()
        self.position = frame.caller
        result = joins.merge(self, frame.returns.edges, {}).get(joins.RESULT, NONE)
        return joins.usable(result, f"the result of `{function.__name__}`")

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
        lines = [f"in kernel `{kernel.__name__}`: {problem}"]
        if position:
            lines.append(excerpt(position))
        for frame in reversed(frames):
            if frame.caller and frame.lines:
                lines.append(
                    f"`{frame.function.__name__}` was called from\n{excerpt(frame.caller)}"
                )
        return "\n".join(lines)


def _is_own(function: FunctionType) -> bool:
    """Return whether it is one of hetero's own routines, which never change and never show."""
    return function.__module__ in _OWN_MODULES


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def _is_library(frame: Frame) -> bool:
    return _package(frame.function) in _LIBRARIES


def _cannot_call(function: FunctionType) -> str:
    name = function.__name__
    if _package(function) != "hetero":
        cure = "Write it as arithmetic and loops, or compute it before the launch."
    else:
        cure = calls.INSTEAD.get(name, "Call it before or after the launch.")
    return f"`{name}` of {_package(function)} cannot be called like this in a kernel. {cure}"


def _refuse(context: Context, node: Any) -> NoReturn:
    # In hetero's own routines, `raise` gives a compile error with its message.
    if isinstance(node, ast.Raise) and not context.frame.lines:
        raise Diagnostic(
            next(each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
        )
    for kinds, what, cure in _OUTSIDE_THE_SUBSET:
        if isinstance(node, kinds):
            raise Diagnostic(f"{what} is not supported in a kernel. {cure}")
    raise Diagnostic(
        "this is not supported in a kernel. Use assignments, `if` and loops on numbers."
    )
