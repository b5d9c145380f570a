"""Prints a program as OpenCL C 1.2, clear of C's undefined behaviour."""

import math
from functools import cached_property
from typing import NamedTuple

from hetero.compiler.codegen.emitter import Emitter
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import FLOAT32, FLOAT64, Type
from hetero.compiler.ir.walk import operands, scratch_buffers, target, walk
from hetero.compiler.program import Program

_INTEGER_NAMES = {8: "char", 16: "short", 32: "int", 64: "long"}

# Anything else is a built-in function of the same name.
_TEMPLATES = {
    "copy": "{0}", "convert": "({type}){0}", "truncate": "({type}){0}",
    "reinterpret": "as_{type}({0})",
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "negative": "-{0}",
    "divide": "{0} / {1}", "quotient": "{0} / {1}", "rest": "{0} % {1}",
    "multiply_add": "{0} * {1} + {2}", "select": "{0} ? {1} : {2}",
    "equal": "{0} == {1}", "not_equal": "{0} != {1}",
    "less": "{0} < {1}", "less_equal": "{0} <= {1}",
    "bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}", "left_shift": "{0} << {1}", "right_shift": "{0} >> {1}",
    "minimum": "min({0}, {1})", "maximum": "max({0}, {1})",
    "local_id": "(int)get_local_id({0})", "group_id": "(int)get_group_id({0})",
    "group_size": "(int)get_local_size({0})", "group_count": "(int)get_num_groups({0})",
}  # fmt: skip
_MAY_OVERFLOW = ("add", "subtract", "multiply", "negative", "left_shift")
_ATOMICS = {
    "add": "add", "minimum": "min", "maximum": "max", "exchange": "xchg",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "compare_exchange": "cmpxchg",
}  # fmt: skip
_NATIVE = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "sqrt", "divide")

_ADD_IN_PTX = """\
float add_{space}({space} float *place, float value)
{{
    float old;
    __asm__ volatile("atom.{ptx_space}.add.f32 %0, [%1], %2;"
        : "=f"(old) : "l"((ulong)place), "f"(value) : "memory");
    return old;
}}
"""
_FUNCTIONS = {
    "report": """\
void report(global long *errors, int ticket, long failure, long value, long limit)
{
    if (atomic_cmpxchg((volatile global int *)errors, 0, ticket) == 0) {
        errors[1] = failure;
        errors[2] = value;
        errors[3] = limit;
    }
}
""",
    "add_global": _ADD_IN_PTX.format(space="global", ptx_space="global"),
    "add_local": _ADD_IN_PTX.format(space="local", ptx_space="shared"),
    "reserve": """\
int reserve(global long *printed)
{
    return atomic_inc((volatile global int *)printed);
}
""",
}


class OpenCLSource(NamedTuple):
    """The kernel takes its buffers, then one struct that holds all its numbers."""

    text: str
    entry: str
    extensions: list[str]  # that the device must have


def emit_opencl(program: Program) -> OpenCLSource:
    emitter = _OpenCL(program)
    emitter.prelude()
    emitter.function()
    return OpenCLSource("\n".join(emitter.lines) + "\n", emitter.entry, emitter.extensions)


def type_name(type: Type) -> str:
    if type.lanes > 1:
        return f"{type_name(type.with_lanes(1))}{type.lanes}"
    if type.is_integer:
        return "u" * (type.kind == "u") + _INTEGER_NAMES[type.bits]
    return {FLOAT32: "float", FLOAT64: "double"}.get(type, "bool")


def literal(constant: ir.Constant) -> str:
    value, type = constant.value, constant.type
    if type.kind == "b":
        return str(value).lower()
    if type.is_float and not math.isfinite(value):
        return f"(({type_name(type)}){repr(value).upper().replace('INF', 'INFINITY')})"
    suffix = {"float": "f", "uint": "U", "long": "L", "ulong": "UL"}.get(type_name(type), "")
    if type.is_integer and type.bits < 32:
        return f"(({type_name(type)}){value})"
    if type.kind == "i" and value == type.lowest:  # C reads it as minus a number that is too large
        return f"({value + 1}{suffix} - 1)"
    text = f"{value!r}{suffix}"
    return f"({text})" if text.startswith("-") else text


def _is_float_sum(atomic: ir.Atomic) -> bool:
    """One is left only for a device that takes PTX."""
    return atomic.values[0].type.is_float


class _OpenCL(Emitter):
    comment = "//"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.statements = list(walk(program.function.body))
        self.buffers = [each for each in program.inputs if isinstance(each, ir.Buffer)]
        self.numbers = [each for each in program.inputs if isinstance(each, ir.Input)]
        self.variables = list(dict.fromkeys(filter(None, map(target, self.statements))))

    @cached_property
    def extensions(self) -> list[str]:
        atoms = [*self.variables, *(atom for each in self.statements for atom in operands(each))]
        needed = {"cl_khr_fp64" for atom in atoms if atom.type[:2] == FLOAT64[:2]}
        for each in self.statements:
            if isinstance(each, ir.Atomic) and each.buffer.type.bits == 64:
                is_basic = each.operation in ("add", "exchange", "compare_exchange")
                needed.add(f"cl_khr_int64_{'base' if is_basic else 'extended'}_atomics")
        return sorted(needed)

    def prelude(self) -> None:
        for extension in self.extensions:
            self.line(f"#pragma OPENCL EXTENSION {extension} : enable")
        # A driver may fuse more than was decided, and the two passes of a list have to agree.
        is_strict = self.program.precision == "exact" or self.program.function.is_chunk
        self.line(f"#pragma OPENCL FP_CONTRACT {'OFF' if is_strict else 'ON'}\n")
        called = {each.function for each in self.statements if isinstance(each, ir.Call)}
        atomics = (each for each in self.statements if isinstance(each, ir.Atomic))
        called |= {f"add_{each.buffer.space}" for each in atomics if _is_float_sum(each)}
        self.lines += [_FUNCTIONS[name] for name in sorted(called)]
        self.line("typedef struct {")
        with self.indented():
            for each in self.numbers:
                self.line(f"{type_name(each.type)} {self.names[each]};")
            if not self.numbers:
                self.line("char unused;")  # a struct may not be empty
        self.line("} Numbers;\n")

    def function(self) -> None:
        if self.program.threads:
            self.line(f"__attribute__((reqd_work_group_size{self.program.threads}))")
        self.line(f"kernel void {self.entry}(")
        with self.indented():
            for each in self.buffers:
                const = "" if each in self.program.written else "const "
                self.line(f"global {const}{type_name(each.type)} *{self.names[each]},")
            self.line("Numbers numbers)")
        self.line("{")
        with self.indented():
            self._declarations()
        self.body(self.program.function.body)
        self.line("}")

    def _declarations(self) -> None:
        for number in self.numbers:
            name = self.names[number]
            self.line(f"const {type_name(number.type)} {name} = numbers.{name};")
        # At the top, because a flag's guard may end C's scope before a variable's last use.
        for type in dict.fromkeys(each.type for each in self.variables):
            names = [self.names[each] for each in self.variables if each.type == type]
            for start in range(0, len(names), 8):
                self.line(f"{type_name(type)} {', '.join(names[start : start + 8])};")
        for buffer in scratch_buffers(self.program.function.body):
            array = f"{self.names[buffer]}[{buffer.length}] __attribute__((aligned(16)))"
            self.line(f"{buffer.space} {type_name(buffer.type)} {array};")
        for buffer in self.buffers:
            if buffer.offset and not buffer.blocks:
                self.line(f"{self.names[buffer]} += {self.names[buffer.offset]};")

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign(result):
                self.line(f"{self.names[result]} = {self._expression(statement)};")
            case ir.Load(buffer, (index,), result):
                self.line(f"{self.names[result]} = {self._element(buffer, index, result.type)};")
            case ir.Store(buffer, (index,), value):
                self.line(f"{self._element(buffer, index, value.type)} = {self._text(value)};")
            case ir.Atomic(target=result):
                call = self._atomic(statement)
                self.line(f"{self.names[result]} = {call}" if result else call)
            case ir.Barrier():
                self.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")
            case ir.Call(function, buffer, atoms, result):
                call = f"{function}({', '.join([self.names[buffer], *map(self._text, atoms)])});"
                self.line(f"{self.names[result]} = {call}" if result else call)
            case ir.If(condition, body, otherwise):
                self.line(f"if ({self._text(condition)}) {{")
                self.body(body)
                if otherwise:
                    self.line("} else {")
                    self.body(otherwise)
                self.line("}")
            case ir.Loop(body):
                self.line("for (;;) {")
                self.body(body)
                self.line("}")
            case _:
                self.line({ir.Break: "break;", ir.Return: "return;"}[type(statement)])

    def _element(self, buffer: ir.Buffer, index: ir.Atom, type: Type) -> str:
        element = f"{self.names[buffer]}[{self._text(index)}]"
        return element if type.lanes == 1 else f"*(global {type_name(type)} *)&{element}"

    def _atomic(self, atomic: ir.Atomic) -> str:
        if _is_float_sum(atomic):
            index, value = map(self._text, (*atomic.indices, *atomic.values))
            return f"add_{atomic.buffer.space}({self.names[atomic.buffer]} + {index}, {value});"
        type, buffer = atomic.values[0].type, atomic.buffer
        function = f"{'atom' if type.bits == 64 else 'atomic'}_{_ATOMICS[atomic.operation]}"
        element = f"&{self.names[buffer]}[{self._text(atomic.indices[0])}]"
        pointer = f"(volatile {buffer.space} {type_name(type)} *){element}"
        return f"{function}({', '.join([pointer, *map(self._text, atomic.values)])});"

    def _expression(self, statement: ir.Assign) -> str:
        operation, type = statement.operation, statement.target.type
        texts = list(map(self._text, statement.operands))
        if operation == "vector":
            return f"({type_name(type)})({', '.join(texts)})"
        if operation == "part":
            return f"{texts[0]}.s{texts[1].removesuffix('L')}"
        if type.kind == "b" and operation == "invert":
            return f"!{texts[0]}"
        if self.program.precision == "fast" and type == FLOAT32 and operation in _NATIVE:
            return f"native_{operation}({', '.join(texts)})"
        if operation not in _TEMPLATES:
            return f"{operation}({', '.join(texts)})"
        if (
            type.is_integer
            and operation in _MAY_OVERFLOW
            and (operation == "left_shift" or not statement.cannot_wrap)
        ):
            # Only unsigned arithmetic wraps in C, and narrow types are promoted to signed int.
            unsigned = "ulong" if type.bits == 64 else "uint"
            wrapping = _TEMPLATES[operation].format(*(f"({unsigned}){each}" for each in texts))
            return f"({type_name(type)})({wrapping})"
        return _TEMPLATES[operation].format(*texts, type=type_name(type))

    def _text(self, atom: ir.Atom) -> str:
        return literal(atom) if isinstance(atom, ir.Constant) else self.names[atom]
