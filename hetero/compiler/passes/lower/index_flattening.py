"""Index flattening: `a[i, j]` becomes `a[i * stride_0 + j * stride_1]`."""

from dataclasses import replace

from hetero.compiler.analysis.integers.assumptions import HUGE, Assumptions
from hetero.compiler.analysis.integers.symbolic import Formula, formula, greatest, symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import INT32, INT64
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.strides import StrideSpecialisation, StrideSpecialisations, hole_keys


@required
def flatten_indices(body: ir.Body, compilation: Compilation) -> ir.Body:
    small = compilation.assumptions if compilation.has_32_bit_ids else None
    flattening = _Flattening(compilation.strides, None if compilation.sample is HUGE else small)
    flattening.scratch_type = INT32 if small else INT64
    return flattening.run(body)


class _Flattening(Rewriter):
    """Gives each access a single index.

    `small` holds the program's assumptions, or is None if all addresses are to be 64 bits wide. An
    array gets 32-bit addresses if it can be assumed to span less than 2**31 elements.
    """

    def __init__(self, known_strides: StrideSpecialisations, small: Assumptions | None) -> None:
        super().__init__()
        self.known_strides = known_strides
        self.scratch_type = INT64
        self.types = dict.fromkeys(known_strides, INT64)
        self.holes = {
            buffer: {
                axis: [ir.Input("hole", INT64, key=key) for key in hole_keys(buffer.key, axis)]
                for axis in known.holes
            }
            for buffer, known in known_strides.items()
        }
        for buffer in known_strides:
            if small and small.grant(-self._span(buffer) + INT32.highest):
                self.types[buffer] = INT32

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Access):
            super().rewrite(statement)
            return
        buffer = statement.buffer
        type = self.types.get(buffer, self.scratch_type)
        address = self.convert(integer(0), type)
        indices = list(statement.indices)
        for axis, (after, length) in self.holes.get(buffer, {}).items():
            index = self.convert(indices[axis], type)
            moved = self.emit("subtract", index, self.convert(length, type))
            is_before = self.emit("less", index, self.convert(after, type))
            indices[axis] = self.emit("select", is_before, index, moved)
        for pair in zip(indices, self._strides(buffer), strict=True):
            term = self.emit(
                "multiply", *(self.convert(each, type) for each in pair), cannot_wrap=True
            )
            address = self.emit("add", address, term, hint="address", cannot_wrap=True)
        self.add(replace(statement, indices=(address,)))

    def _strides(self, buffer: ir.Buffer) -> list[ir.Atom]:
        strides = list(buffer.strides)
        for axis, known in enumerate(
            self.known_strides.get(buffer, StrideSpecialisation()).strides
        ):
            if known is not None:
                strides[axis] = integer(known)
        return strides

    def _span(self, buffer: ir.Buffer) -> Formula:
        span = formula(0)
        for length, stride in zip(buffer.shape, self._strides(buffer), strict=True):
            step = _formula(stride)
            span += (_formula(length) - 1) * greatest(step, -step)
        return span


def _formula(atom: ir.Atom) -> Formula:
    if isinstance(atom, ir.Constant):
        return formula(int(atom.value))
    assert isinstance(atom, ir.Input)
    return symbol(atom)
