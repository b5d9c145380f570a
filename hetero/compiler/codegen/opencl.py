"""Prints a program as OpenCL C 1.2."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from hetero.caching import cached_property
from hetero.compiler.codegen.emitter import Emitter, emitted_once
from hetero.compiler.codegen.opencl_lanes import LaneEmitter
from hetero.compiler.codegen.opencl_numbers import expression, is_narrow, literal, type_name
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import ATOMIC_NAMES, LIBRARY
from hetero.compiler.ir.types import FLOAT32, FLOAT64, Type
from hetero.compiler.ir.walk import lanes_of, scratch_buffers, target, walk
from hetero.compiler.program import Program

_FUNCTIONS = {
    "reserve": """\
int reserve(global long *printed)
{
    return atomic_inc((volatile global int *)printed);
}
""",
    # This counts in 64 bits with 32-bit atomics. The slots that it returns repeat after 2**32
    # appends, but by then the list has overflowed.
    "next_slot": """\
long next_slot(global long *count)
{
    volatile global uint *halves = (volatile global uint *)count;
    uint slot = atomic_inc(halves);
    if (slot == UINT_MAX) {
        atomic_inc(halves + 1);
    }
    return slot;
}
""",
}


class OpenCLSource(NamedTuple):
    """A generated kernel called `entry`. It takes its buffers, then one struct of its numbers."""

    text: str
    entry: str
    extensions: list[str]  # The device must have these.


@emitted_once
def emit_opencl(
    program: Program, functions: Mapping[str, str], *, reorders_sums: bool, narrows_floats: bool
) -> OpenCLSource:
    """Print a program as OpenCL C.

    `functions` has the C source of the backend's own helpers, such as `add_global`, by name. Set
    `reorders_sums` for a driver that reorders float sums unless it is told not to vectorise.
    """
    guards_loops = reorders_sums and program.precision != "fast"
    emitter = _OpenCL(program, guards_loops=guards_loops, hides_widening=narrows_floats)
    emitter.prelude({**_FUNCTIONS, **functions})
    emitter.function()
    return OpenCLSource("\n".join(emitter.lines) + "\n", emitter.entry, emitter.extensions)


def _report(count: int) -> str:
    """Return the function that claims the error record, and stores `count` words in it."""
    places = range(1, count + 1)
    words = "".join(f", long word_{place}" for place in places)
    stores = "".join(f"        errors[{place}] = word_{place};\n" for place in places)
    return (
        f"void report(global long *errors, int launch_id{words})\n{{\n"
        "    if (atomic_cmpxchg((volatile global int *)errors, 0, launch_id) == 0) {\n"
        f"{stores}    }}\n}}\n"
    )


def _is_float_sum(atomic: ir.Atomic) -> bool:
    """Return whether this adds floats, which passes allow only if the backend has a helper."""
    return atomic.values[0].type.is_float


def _sum_helper(atomic: ir.Atomic) -> str:
    is_blind = atomic.buffer.space == "global" and not atomic.target
    return "add_blindly" if is_blind else f"add_{atomic.buffer.space}"


def _padding(numbers: list[ir.Input]) -> int:
    """Count the bytes of padding at the end of a struct. rusticl needs them to be declared."""
    if not numbers:
        return 1  # C does not allow an empty struct.
    dtypes = [each.type.dtype for each in numbers]
    used = struct.calcsize("".join(each.char for each in dtypes))
    return -used % max(each.itemsize for each in dtypes)


def _widens_to_float(statement: ir.Assign) -> bool:
    is_conversion = statement.operation == "convert" and statement.target.type == FLOAT32
    return is_conversion and is_narrow(statement.operands[0].type)


def _computes_floats(body: ir.Body) -> bool:
    return any(isinstance(each, ir.Assign) and each.target.type.is_float for each in walk(body))


class _OpenCL(Emitter):
    comment = "//"

    def __init__(self, program: Program, *, guards_loops: bool, hides_widening: bool) -> None:
        super().__init__(program)
        self.guards_loops, self.hides_widening = guards_loops, hides_widening
        self.statements = list(walk(program.function.body))
        self.buffers = [each for each in program.inputs if isinstance(each, ir.Buffer)]
        self.numbers = [each for each in program.inputs if isinstance(each, ir.Input)]
        self.variables = list(dict.fromkeys(filter(None, map(target, self.statements))))
        # On a CPU, the lanes of a vector are work-items. On a GPU, a vector is only a run of
        # neighbouring elements that one work-item loads or stores at once.
        self.lanes = LaneEmitter(self._text, program.precision) if program.computes_range else None

    @cached_property
    def extensions(self) -> list[str]:
        atoms = [*self.variables, *(atom for each in self.statements for atom in operands(each))]
        needed = {"cl_khr_fp64" for atom in atoms if atom.type[:2] == FLOAT64[:2]}
        for each in self.statements:
            if isinstance(each, ir.Atomic) and each.buffer.type.bits == 64:
                is_basic = each.operation in ("add", "exchange", "compare_exchange")
                needed.add(f"cl_khr_int64_{'base' if is_basic else 'extended'}_atomics")
        return sorted(needed)

    def prelude(self, functions: Mapping[str, str]) -> None:
        for extension in self.extensions:
            self.line(f"#pragma OPENCL EXTENSION {extension} : enable")
        is_strict = self.program.precision == "exact" or not self.program.driver_may_contract
        self.line(f"#pragma OPENCL FP_CONTRACT {'OFF' if is_strict else 'ON'}\n")
        called = {each.function for each in self.statements if isinstance(each, ir.Call)}
        atomics = (each for each in self.statements if isinstance(each, ir.Atomic))
        called |= {_sum_helper(each) for each in atomics if _is_float_sum(each)}
        calls = (each for each in self.statements if isinstance(each, ir.Call))
        if report := next((each for each in calls if each.function == "report"), None):
            functions = {**functions, "report": _report(len(report.operands) - 1)}
        self.lines += [functions[name] for name in sorted(called)]
        if self.lanes:
            self.line(*self.lanes.declarations(self.statements))
        self.line("typedef struct {")
        with self.indented():
            for each in self.numbers:
                self.line(f"{type_name(each.type)} {self.names[each]};")
            if padding := _padding(self.numbers):
                self.line(f"char padding[{padding}];")
        self.line("} Numbers;\n")

    def function(self) -> None:
        start = len(self.lines)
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
        if self.lanes:
            self.lines[start:start] = self.lanes.outliner.definitions

    def _declarations(self) -> None:
        for number in self.numbers:
            name = self.names[number]
            self.line(f"const {type_name(number.type)} {name} = numbers.{name};")
        # Variables are declared at the top, because one that is assigned inside an `if` may be read
        # after it.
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
            case ir.Assign() if self.lanes and statement.operation in LIBRARY:
                self.line(*self.lanes.outliner.lines(statement, self._assignment))
            case ir.Assign():
                self.line(*self._assignment(statement))
            case ir.Load() if self.lanes and lanes_of(statement) > 1:
                self.line(*self.lanes.load(statement))
            case ir.Store() if self.lanes and lanes_of(statement) > 1:
                self.line(*self.lanes.store(statement))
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
                if self.guards_loops and _computes_floats(body):
                    self.line("#pragma clang loop vectorize(disable)")
                self.line("for (;;) {")
                self.body(body)
                self.line("}")
            case _:
                self.line({ir.Break: "break;", ir.Return: "return;"}[type(statement)])

    def _assignment(self, statement: ir.Assign) -> list[str]:
        return [f"{self.names[statement.target]} = {self._expression(statement)};"]

    def _expression(self, statement: ir.Assign) -> str:
        atoms = (statement.target, *statement.operands)
        if self.lanes and any(each.type.lanes > 1 for each in atoms):
            return self.lanes.expression(statement)
        texts = list(map(self._text, statement.operands))
        if self.hides_widening and _widens_to_float(statement):  # exact, and no bare conversion
            return f"(float)((int){texts[0]} + 65536) - 65536.0f"
        return expression(statement, texts, self.program.precision)

    def _element(self, buffer: ir.Buffer, index: ir.Atom, type: Type) -> str:
        element = f"{self.names[buffer]}[{self._text(index)}]"
        return element if type.lanes == 1 else f"*({buffer.space} {type_name(type)} *)&{element}"

    def _atomic(self, atomic: ir.Atomic) -> str:
        if _is_float_sum(atomic):
            index, value = map(self._text, (*atomic.indices, *atomic.values))
            return f"{_sum_helper(atomic)}({self.names[atomic.buffer]} + {index}, {value});"
        type, buffer = atomic.values[0].type, atomic.buffer
        function = f"{'atom' if type.bits == 64 else 'atomic'}_{ATOMIC_NAMES[atomic.operation]}"
        element = f"&{self.names[buffer]}[{self._text(atomic.indices[0])}]"
        pointer = f"(volatile {buffer.space} {type_name(type)} *){element}"
        return f"{function}({', '.join([pointer, *map(self._text, atomic.values)])});"

    def _text(self, thing: ir.Atom | ir.Buffer) -> str:
        return literal(thing) if isinstance(thing, ir.Constant) else self.names[thing]
