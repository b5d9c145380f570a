"""Writes the LLVM instructions for the intrinsics that are the same on the CPU and on CUDA."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from llvmlite import ir as llvm

from hetero.compiler.codegen.python import Intrinsic, Pointer
from hetero.compiler.ir.operations import ATOMIC_NAMES, COMPARISONS, OPERATIONS
from hetero.compiler.ir.types import INT32, INT64, Type

Value = Any  # This is an LLVM value. llvmlite has no type annotations.

BIT = llvm.IntType(1)
WORD = llvm.IntType(32)
LONG = llvm.IntType(64)

# Other operations have their scalar operands broadcast to every lane. These do not.
_NOT_LANE_BY_LANE = (
    "load", "load_rows", "store", "any", "first", "vector", "part", "columns", "column",
)  # fmt: skip


def llvm_type(type: Type | Pointer) -> Any:
    if isinstance(type, Pointer):
        return llvm_type(type.element).as_pointer()
    if type.is_float:
        scalar = llvm.FloatType() if type.bits == 32 else llvm.DoubleType()
    else:
        scalar = BIT if type.kind == "b" else llvm.IntType(type.bits)
    return scalar if type.lanes == 1 else llvm.VectorType(scalar, type.lanes)


def suffix(type: Type) -> str:
    """Return LLVM's spelling of a type in the name of an intrinsic, such as "v8f32"."""
    scalar = "i1" if type.kind == "b" else f"{'f' if type.is_float else 'i'}{type.bits}"
    return scalar if type.lanes == 1 else f"v{type.lanes}{scalar}"


def call(builder: Any, name: str, result: Any, *arguments: Value) -> Value:
    """Call a function by name, and declare it first if the module does not have it yet."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = llvm.FunctionType(result, [each.type for each in arguments])
        function = llvm.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def call_intrinsic(builder: Any, name: str, type: Type, *operands: Value) -> Value:
    """Call an LLVM intrinsic, such as "llvm.sqrt", whose operands and result all have `type`."""
    return call(builder, f"{name}.{suffix(type)}", llvm_type(type), *operands)


def instruction_for(builder: Any, operation: str, type: Type) -> Any:
    """Return the builder's method that the table of operations names for this type."""
    return getattr(builder, OPERATIONS[operation].llvm[{"i": 0, "f": 2}.get(type.kind, 1)])


def any_lane(builder: Any, mask: Value) -> Value:
    """Return whether any lane of a mask is true. The mask may be a single bool."""
    if not isinstance(mask.type, llvm.VectorType):
        return mask
    bits = builder.bitcast(mask, llvm.IntType(mask.type.count))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def branch_if_any(
    builder: Any, mask: Value, rare: Callable[[], Value], usual: Callable[[], Value]
) -> Value:
    """Emit a branch, and return `rare()` if any lane of the mask is true, else `usual()`."""
    incoming = []
    with builder.if_else(any_lane(builder, mask), likely=False) as arms:
        for arm, compute in zip(arms, (rare, usual), strict=True):
            with arm:
                incoming.append((compute(), builder.block))
    result = builder.phi(incoming[0][0].type)
    for value, block in incoming:
        result.add_incoming(value, block)
    return result


def shuffle(builder: Any, first: Value, second: Value, places: Sequence[int]) -> Value:
    return builder.shuffle_vector(first, second, llvm.VectorType(WORD, len(places))(list(places)))


def end_to_end(builder: Any, vectors: Sequence[Value]) -> Value:
    """Concatenate vectors. If their number is not a power of two, zeros fill the rest."""
    while len(vectors) > 1:
        pairs = zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[0].type(None))
        vectors = [shuffle(builder, *pair, range(2 * pair[0].type.count)) for pair in pairs]
    return vectors[0]


def broadcast(builder: Any, value: Value, lanes: int) -> Value:
    if lanes == 1 or isinstance(value.type, llvm.VectorType):
        return value
    vector = builder.insert_element(llvm.VectorType(value.type, lanes)(None), value, WORD(0))
    return builder.shuffle_vector(vector, vector, llvm.VectorType(WORD, lanes)(None))


class Lowering(ABC):
    """Writes the LLVM code for one call of an intrinsic.

    If there is a method with the operation's name, it does the work. Otherwise the operation's row
    in the table of operations names an instruction or a function.
    """

    ordering = "seq_cst"  # The memory ordering of atomics.

    def __init__(self, builder: Any, intrinsic: Intrinsic, precision: str) -> None:
        self.builder, self.intrinsic, self.precision = builder, intrinsic, precision
        self.result: Any = intrinsic.result
        self.first_type: Any = next(iter(intrinsic.operands), None)

    @abstractmethod
    def function(self, operation: str, *operands: Value) -> Value:
        """Call the float function that the operation's row names for this target."""

    def lower(self, operands: Sequence[Value]) -> Value:
        operation = self.intrinsic.operation
        if isinstance(self.result, Type) and operation not in _NOT_LANE_BY_LANE:
            operands = [broadcast(self.builder, each, self.result.lanes) for each in operands]
        if method := getattr(self, operation, None):
            return method(*operands)
        if operation in COMPARISONS:
            return self.compare(OPERATIONS[operation].llvm[0], *operands)
        if any(OPERATIONS[operation].llvm):
            return self.instruction(operation, *operands)
        return self.function(operation, *operands)

    def instruction(self, operation: str, *operands: Value) -> Value:
        flags = ["nsw"] * self.intrinsic.cannot_wrap
        if self.result.is_float and self.precision == "fast":
            flags = ["reassoc", "contract", "arcp", "nsz"]
        return instruction_for(self.builder, operation, self.result)(*operands, flags=flags)

    def compare(self, relation: str, left: Value, right: Value) -> Value:
        if self.first_type.is_float:
            how = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        else:
            is_signed = self.first_type.kind == "i"
            how = self.builder.icmp_signed if is_signed else self.builder.icmp_unsigned
        return how(relation, left, right)

    def constant(self, value: float, type: Type) -> Value:
        return broadcast(self.builder, llvm_type(type.with_lanes(1))(value), type.lanes)

    def copy(self, value: Value) -> Value:
        return value

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.builder.select(condition, if_true, if_false)

    def minimum(self, first: Value, second: Value) -> Value:
        return self.select(self.compare("<", first, second), first, second)

    def maximum(self, first: Value, second: Value) -> Value:
        return self.select(self.compare("<", first, second), second, first)

    def negative(self, value: Value) -> Value:
        if self.result.is_float:  # CUDA's version of LLVM has no `fneg`.
            return self.builder.fsub(self.constant(-0.0, self.result), value)
        return self.builder.sub(value.type(None), value)

    def invert(self, value: Value) -> Value:
        return self.builder.xor(value, self.constant(-1, self.result))

    def reinterpret(self, value: Value) -> Value:
        return self.builder.bitcast(value, llvm_type(self.result))

    def truncate(self, value: Value) -> Value:
        convert = self.builder.fptosi if self.result.kind == "i" else self.builder.fptoui
        return convert(value, llvm_type(self.result))

    def convert(self, value: Value) -> Value:
        source, result = self.first_type, self.result
        if result.kind == "b":
            return self.compare("!=", value, value.type(None))
        is_wider = source.kind == "b" or source.bits < result.bits
        if source.is_float:
            name = "fpext" if is_wider else "fptrunc"
        elif result.is_float:
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = ("sext" if source.kind == "i" else "zext") if is_wider else "trunc"
        return getattr(self.builder, name)(value, llvm_type(result))

    def advance(self, pointer: Value, index: Value) -> Value:
        return self.builder.gep(pointer, [index], source_etype=pointer.type.pointee)

    def load(self, pointer: Value, index: Value) -> Value:
        """Load a number or a vector. A vector's address must be a multiple of its whole size."""
        address = self.advance(pointer, index)
        return self.builder.load(self.builder.bitcast(address, llvm_type(self.result).as_pointer()))

    def store(self, pointer: Value, index: Value, value: Value) -> None:
        address = self.advance(pointer, index)
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()))

    def vector(self, *values: Value) -> Value:
        whole = llvm_type(self.result)(None)
        if not isinstance(values[0].type, llvm.VectorType):
            for place, value in enumerate(values):
                whole = self.builder.insert_element(whole, value, WORD(place))
            return whole
        count, lanes = len(values), values[0].type.count
        whole = end_to_end(self.builder, values)  # LLVM has good shuffles for this form.
        places = [part * lanes + lane for lane in range(lanes) for part in range(count)]
        return shuffle(self.builder, whole, whole, places)

    def part(self, whole: Value) -> Value:
        place, lanes = int(self.intrinsic.detail), self.result.lanes
        if lanes == 1:
            return self.builder.extract_element(whole, WORD(place))
        places = range(place, whole.type.count, whole.type.count // lanes)
        return shuffle(self.builder, whole, whole.type(llvm.Undefined), places)

    def new_private(self) -> Value:
        array = llvm.ArrayType(llvm_type(self.result.element), int(self.intrinsic.detail))
        with self.builder.goto_entry_block():
            pointer = self.builder.alloca(array)
        pointer.align = 64
        return self.builder.bitcast(pointer, llvm_type(self.result))

    def atomic(self, pointer: Value, index: Value, *values: Value) -> Value:
        address = self.builder.bitcast(self.advance(pointer, index), values[0].type.as_pointer())
        old = self.update(address, *values)
        return old if self.result else None

    def update(self, address: Value, *values: Value) -> Value:
        type: Any = self.intrinsic.operands[-1]
        if self.intrinsic.detail == "compare_exchange":
            outcome = self.builder.cmpxchg(address, *values, self.ordering, self.ordering)
            return self.builder.extract_value(outcome, 0)
        name = ATOMIC_NAMES[self.intrinsic.detail]
        if (type.kind, name) in (("u", "min"), ("u", "max"), ("f", "add")):
            name = type.kind + name
        return self.builder.atomic_rmw(name, address, *values, self.ordering)

    def report(self, errors: Value, launch_id: Value, *words: Value) -> None:
        """Record a failed check in `errors`, unless an earlier failure is already there."""
        claim = self.builder.bitcast(errors, llvm_type(Pointer(INT32)))
        # A plain load comes first, or a million failing work-items would queue for the exchange.
        is_free = self.builder.icmp_signed("==", self.builder.load(claim), WORD(0))
        with self.builder.if_then(is_free):
            old = self.builder.cmpxchg(claim, WORD(0), launch_id, "monotonic", "monotonic")
            with self.builder.if_then(self.builder.extract_value(old, 1)):
                for place, word in enumerate(words, start=1):
                    self.builder.store(word, self.advance(errors, llvm_type(INT64)(place)))

    def reserve(self, printed: Value) -> Value:
        """Take the next free place in the buffer of printed lines, and return its number."""
        count = self.builder.bitcast(printed, llvm_type(Pointer(INT32)))
        return self.builder.atomic_rmw("add", count, WORD(1), "monotonic")
