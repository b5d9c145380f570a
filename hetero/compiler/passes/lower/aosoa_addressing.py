"""Computes the real addresses of an array that lies in blocks, as a field of AoSoA records does.

Until this late pass, such an array looks evenly spaced, so the vectoriser can make its accesses
contiguous. An access stays contiguous if it lies within one block, and else becomes a gather or a
scatter.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import lanes_of
from hetero.compiler.passes.manager import Compilation, required


@required
def lower_aosoa(body: ir.Body, compilation: Compilation) -> ir.Body:
    return _Addressing().run(body)


class _Addressing(Rewriter):
    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Access) or not statement.buffer.blocks:
            super().rewrite(statement)
            return
        buffer, (index,), lanes = statement.buffer, statement.indices, lanes_of(statement)
        assert buffer.offset
        first = self.emit(
            "add", self.convert(index, INT64.with_lanes(index.type.lanes)), buffer.offset
        )
        if lanes == index.type.lanes:
            self.add(replace(statement, indices=(self._real(buffer, first),)))
            return
        reach = statement.step * (lanes - 1)
        ends = [self._real(buffer, each) for each in (first, self.emit("add", first, reach))]
        loaded = statement.target if isinstance(statement, ir.Load) else None
        result = loaded and replace(loaded, mutable=True)
        with self.into() as together:
            self._access(replace(statement, indices=(ends[0],)), result)
        with self.into() as apart:
            steps = self.emit("lane_numbers", integer(statement.step), type=INT64.with_lanes(lanes))
            each = self._real(buffer, self.emit("add", first, steps))
            plain = (
                replace(statement, past_cache=None)
                if isinstance(statement, ir.Store)
                else statement
            )
            self._access(replace(plain, indices=(each,), step=1), result)
        is_whole = self.emit("equal", self.emit("subtract", ends[1], ends[0]), reach)
        self.add(ir.If(is_whole, freeze(together), freeze(apart)))
        if loaded and result:
            self.assign(loaded, result)

    def _access(self, access: ir.Access, result: ir.Variable | None) -> None:
        if isinstance(access, ir.Load) and result:
            self.add(replace(access, target=(own := replace(access.target))))
            self.assign(result, own)
        else:
            self.add(access)

    def _real(self, buffer: ir.Buffer, address: ir.Atom) -> ir.Atom:
        """Turn an address that ignores the gaps between blocks into the real address.

        This cannot trap, so it is safe in a SIMD lane that is switched off and holds any value.
        """
        assert buffer.blocks
        start, length, stride = (each * 8 // buffer.type.bits for each in buffer.blocks)
        if length.bit_count() == 1:
            block = self.emit("right_shift", address, length.bit_length() - 1)
        else:
            block = self.emit("quotient", address, length)
        gaps = self.emit("multiply", block, stride - length)
        return self.emit("add", self.emit("add", address, gaps), start, hint="address")
