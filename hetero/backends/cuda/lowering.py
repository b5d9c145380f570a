"""What CUDA adds to the shared lowering: the grid's registers, and libdevice."""

from hetero.backends.llvm.lowering import WORD, Lowering, Value, call

_APPROXIMATED = ("exp", "log", "log2", "log10", "sin", "cos", "tan")


class CudaLowering(Lowering):
    def function(self, name: str, *operands: Value) -> Value:
        fast = "fast_" * (self._may_approximate() and name in _APPROXIMATED)
        return self._libdevice(fast + name + "f" * (self.result.bits == 32), *operands)

    def multiply(self, first: Value, second: Value) -> Value:
        if not self.result.is_float or self.precision == "fast":
            return self.instruction("multiply", first, second)
        # NVVM would fuse a plain product with any sum. What is fused has been decided already.
        return self._libdevice("fmul_rn" if self.result.bits == 32 else "dmul_rn", first, second)

    def multiply_add(self, *operands: Value) -> Value:
        return self.function("fma", *operands)

    def divide(self, first: Value, second: Value) -> Value:
        if self._may_approximate():
            return self._libdevice("fast_fdividef", first, second)
        return self.instruction("divide", first, second)

    def local_id(self, dimension: Value) -> Value:
        return self._register("tid", dimension)

    def group_id(self, dimension: Value) -> Value:
        return self._register("ctaid", dimension)

    def group_size(self, dimension: Value) -> Value:
        return self._register("ntid", dimension)

    def _register(self, name: str, dimension: Value) -> Value:
        """The dimension is a constant, which only the optimiser gets to see."""
        x, y, z = (
            call(self.builder, f"llvm.nvvm.read.ptx.sreg.{name}.{axis}", WORD) for axis in "xyz"
        )
        is_x, is_y = (self.compare("==", dimension, WORD(number)) for number in (0, 1))
        return self.select(is_x, x, self.select(is_y, y, z))

    def _may_approximate(self) -> bool:
        return self.precision == "fast" and self.result.bits == 32

    def _libdevice(self, name: str, *operands: Value) -> Value:
        return call(self.builder, f"__nv_{name}", operands[0].type, *operands)
