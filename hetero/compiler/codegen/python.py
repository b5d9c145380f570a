"""Prints a program as Python for numba and numba.cuda.

Every operation is a call of an intrinsic with exact types, since numba's own operators would
widen `int32 + int32` and type `0.4 * x` as float64.
"""

from typing import NamedTuple

from hetero.compiler.codegen.emitter import Emitter, emitted_once
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import Type
from hetero.compiler.ir.walk import scratch_buffers
from hetero.compiler.program import Program


class Pointer(NamedTuple):
    """The type of an array in generated code."""

    element: Type


class Intrinsic(NamedTuple):
    """A function that generated Python calls. A backend's `Lowering` writes its LLVM code."""

    operation: str
    result: Type | Pointer | None
    operands: tuple[Type | Pointer, ...]
    step: int = 1  # For a load or a store, the distance between the lanes' elements.
    cannot_wrap: bool = False
    # This is an atomic's operation, the length of a new array, or the number of a part.
    detail: str = ""


class PythonSource(NamedTuple):
    """A generated function called `entry`, and the intrinsics that it calls, by their names."""

    text: str
    entry: str
    parameters: tuple[Type | Pointer, ...]
    intrinsics: dict[str, Intrinsic]


@emitted_once
def emit_python(program: Program) -> PythonSource:
    emitter = _Python(program)
    parameters = tuple(map(_type, emitter.parameters))
    emitter.function()
    return PythonSource(
        "\n".join(emitter.lines) + "\n", emitter.entry, parameters, emitter.intrinsics
    )


def _type(thing: ir.Atom | ir.Buffer) -> Type | Pointer:
    return Pointer(thing.type) if isinstance(thing, ir.Buffer) else thing.type


def _described(parameter: ir.Input | ir.Buffer) -> str:
    if isinstance(parameter, ir.Input):
        return str(parameter.type)
    length = f"{parameter.length} " if parameter.length else ""
    return f"array of {length}{parameter.type}"


class _Python(Emitter):
    comment = "#"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.parameters = program.inputs
        if program.takes_range:
            self.parameters = (ir.WATCH, *program.inputs, ir.BEGIN, ir.END, *program.on_heap)
        self.intrinsics: dict[str, Intrinsic] = {}
        self._intrinsic_names: dict[Intrinsic, str] = {}

    def function(self) -> None:
        self.line(f"def {self.entry}(")
        with self.indented():
            for each in self.parameters:
                self.line(f"{self.names[each]},  # {_described(each)}")
        self.line("):")
        with self.indented():
            for each in scratch_buffers(self.program.function.body):
                if each not in self.program.on_heap:
                    self._call(each, f"new_{each.space}", detail=str(each.length))
        self.body(self.program.function.body)

    def body(self, statements: ir.Body) -> None:
        super().body(statements)
        if not statements:
            self.line("    pass")

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(result, "copy", (ir.Variable() as value,)) if value.type == result.type:
                self.line(f"{self.names[result]} = {self.names[value]}")
            case ir.Assign(result, "part" | "column" as operation, (whole, ir.Constant(place))):
                self._call(result, operation, whole, detail=str(place))
            case ir.Assign(result, operation, atoms, cannot_wrap):
                matters = operation in ("add", "subtract", "multiply") and result.type.kind == "i"
                self._call(result, operation, *atoms, cannot_wrap=cannot_wrap and matters)
            case ir.Load(buffer, (index,), result, step=step, mask=mask):
                self._call(result, "load", buffer, index, *filter(None, [mask]), step=step)
            case ir.Load(buffer, (own, shared), result):
                self._call(result, "load_rows", buffer, own, shared)
            case ir.Store(buffer, (own, shared), value):
                self._call(None, "store_rows", buffer, own, shared, value)
            case ir.Store(buffer, (index,), value, past_cache=ir.Variable() as past_cache):
                self._call(None, "stream", buffer, index, value, past_cache)
            case ir.Store(buffer, (index,), value, step=step, mask=mask):
                self._call(None, "store", buffer, index, value, *filter(None, [mask]), step=step)
            case ir.Atomic(buffer, (index,), operation, values, result):
                self._call(result, "atomic", buffer, index, *values, detail=operation)
            case ir.Barrier():
                self._call(None, "barrier")
            case ir.Call(function, buffer, atoms, result):
                self._call(result, function, buffer, *atoms)
            case ir.If(condition, body, otherwise):
                self.line(f"if {self._text(condition)}:")
                self.body(body)
                if otherwise:
                    self.line("else:")
                    self.body(otherwise)
            case ir.Loop(body):
                self.line("while True:")
                self.body(body)
            case _:
                self.line({ir.Break: "break", ir.Return: "return"}[type(statement)])

    def _call(
        self,
        result: ir.Variable | ir.Buffer | None,
        operation: str,
        *arguments: ir.Atom | ir.Buffer,
        step: int = 1,
        cannot_wrap: bool = False,
        detail: str = "",
    ) -> None:
        type = _type(result) if result else None
        intrinsic = Intrinsic(
            operation, type, tuple(map(_type, arguments)), step, cannot_wrap, detail
        )
        if intrinsic not in self._intrinsic_names:
            self._intrinsic_names[intrinsic] = name = _name(intrinsic)
            self.intrinsics[name] = intrinsic
        call = f"{self._intrinsic_names[intrinsic]}({', '.join(map(self._text, arguments))})"
        self.line(f"{self.names[result]} = {call}" if result else call)

    def _text(self, thing: ir.Atom | ir.Buffer) -> str:
        return repr(thing.value) if isinstance(thing, ir.Constant) else self.names[thing]


def _name(intrinsic: Intrinsic) -> str:
    """Name an intrinsic after all its fields, so that the text alone can serve as a cache key."""
    types = [each for each in (intrinsic.result, *intrinsic.operands) if each]
    words = [str(each.element if isinstance(each, Pointer) else each) for each in types]
    if len(set(words)) == 1 or intrinsic.operation == "vector":
        words = list(dict.fromkeys(words))
    if intrinsic.step != 1:
        words.append(f"step{intrinsic.step}".replace("-1", "back"))
    words = [intrinsic.operation, intrinsic.detail, *words, "nowrap" * intrinsic.cannot_wrap]
    words.append("blind" * (intrinsic.operation == "atomic" and not intrinsic.result))
    return "_".join(filter(None, words)) + "_"
