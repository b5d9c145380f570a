"""What CUDA adds to the shared lowering: the grid's registers, groups, and libdevice."""

from llvmlite import ir as llvm

from hetero.backends.llvm.lowering import BIT, LONG, WORD, Lowering, Value, call, llvm_type, suffix
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.strides import WIDEST_VECTOR

_SHARED = 3  # This is the address space of a group's local memory.
_WHOLE_WARP, _BY_INDEX, _LAST_LANE = WORD(-1), WORD(0), WORD(31)


class CudaLowering(Lowering):
    ordering = "monotonic"

    def function(self, operation: str, *operands: Value) -> Value:
        row = OPERATIONS[operation]
        name = row.cuda_fast if row.cuda_fast and self._may_approximate() else row.cuda
        return self._libdevice(name + "f" * (self.result.bits == 32), *operands)

    def multiply(self, first: Value, second: Value) -> Value:
        if not self.result.is_float or self.precision == "fast":
            return self.instruction("multiply", first, second)
        # NVVM would fuse a plain product with any sum, but the FMA pass has chosen what to fuse.
        return self._libdevice("fmul_rn" if self.result.bits == 32 else "dmul_rn", first, second)

    def multiply_add(self, *operands: Value) -> Value:
        return self.function("fma", *operands)

    def divide(self, first: Value, second: Value) -> Value:
        if self._may_approximate():
            return self.function("divide", first, second)
        return self.instruction("divide", first, second)

    def local_id(self, dimension: Value) -> Value:
        return self._register("tid", dimension)

    def group_id(self, dimension: Value) -> Value:
        return self._register("ctaid", dimension)

    def group_size(self, dimension: Value) -> Value:
        return self._register("ntid", dimension)

    def group_count(self, dimension: Value) -> Value:
        return self._register("nctaid", dimension)

    def new_local(self) -> Value:
        array = llvm.ArrayType(llvm_type(self.result.element), int(self.intrinsic.detail))
        module = self.builder.module
        shared = llvm.GlobalVariable(module, array, module.get_unique_name("local_array"), _SHARED)
        shared.linkage, shared.initializer = "internal", array(llvm.Undefined)
        shared.align = WIDEST_VECTOR
        generic = self.builder.addrspacecast(shared, array.as_pointer())
        return self.builder.bitcast(generic, llvm_type(self.result))

    def barrier(self) -> None:
        call(self.builder, "llvm.nvvm.barrier0", llvm.VoidType())

    def update(self, address: Value, *values: Value) -> Value:
        if isinstance(values[0].type, llvm.IntType):
            return super().update(address, *values)
        if isinstance(values[0].type, llvm.VectorType):
            return self._add_vector(address, values[0])
        type = suffix(self.first_type.element)  # CUDA's version of LLVM has no `atomicrmw fadd`.
        name = f"llvm.nvvm.atomic.load.add.{type}.p0{type}"
        return call(self.builder, name, values[0].type, address, *values)

    def _add_vector(self, address: Value, vector: Value) -> Value:
        count = vector.type.count
        parts = [self.builder.extract_element(vector, WORD(place)) for place in range(count)]
        operands = [self.builder.ptrtoint(address, LONG), *parts]
        names = ", ".join(f"${place + 1}" for place in range(count))
        return self.builder.asm(
            llvm.FunctionType(llvm.VoidType(), [each.type for each in operands]),
            f"red.add.v{count}.f32 [$0], {{{names}}};",
            f"l{',f' * count},~{{memory}}",
            operands,
            side_effect=True,
        )

    def shuffle(self, lane: Value, value: Value) -> Value:
        """Read a value from another thread of the warp. The hardware moves 32 bits at a time."""
        words = self.builder.bitcast(value, llvm.VectorType(WORD, self.result.bits // 32))
        answer = llvm.LiteralStructType((WORD, BIT))
        for place in map(WORD, range(words.type.count)):
            word = self.builder.extract_element(words, place)
            arguments = (_WHOLE_WARP, _BY_INDEX, word, lane, _LAST_LANE)
            moved = call(self.builder, "llvm.nvvm.shfl.sync.i32", answer, *arguments)
            words = self.builder.insert_element(words, self.builder.extract_value(moved, 0), place)
        return self.builder.bitcast(words, value.type)

    def _register(self, name: str, dimension: Value) -> Value:
        """Read the x, y or z of a special register.

        The dimension is a constant, but numba hides its value here. So this reads all three and
        selects one, and the optimiser removes the other two.
        """
        x, y, z = (
            call(self.builder, f"llvm.nvvm.read.ptx.sreg.{name}.{axis}", WORD) for axis in "xyz"
        )
        is_x, is_y = (self.compare("==", dimension, WORD(number)) for number in (0, 1))
        return self.select(is_x, x, self.select(is_y, y, z))

    def _may_approximate(self) -> bool:
        return self.precision == "fast" and self.result.bits == 32

    def _libdevice(self, name: str, *operands: Value) -> Value:
        return call(self.builder, f"__nv_{name}", operands[0].type, *operands)
