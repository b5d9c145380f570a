"""Private arrays and atomics, for work-items in SIMD lanes."""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, integer
from hetero.compiler.ir.operations import COMBINATIONS
from hetero.compiler.ir.types import INT64, UINT8
from hetero.compiler.passes.workgroup.combining import combine, identity


class LaneMemory(Builder):
    """Writes accesses to private arrays, and atomics, for several lanes at once.

    Each operand is a vector, or a scalar that all lanes share. A mask of None means that every lane
    is active.
    """

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes
        self._widened: dict[ir.Buffer, ir.Buffer] = {}

    def in_every_lane(self, atom: ir.Atom) -> ir.Atom:
        return self.emit("copy", atom, type=atom.type.with_lanes(self.lanes))

    def private(self, access: ir.Access, mask: ir.Atom | None) -> None:
        """Access a private array. The lanes' copies of each element lie side by side."""
        buffer, (index,) = access.buffer, access.indices
        wide = ir.scratch(buffer.name, buffer.type, (buffer.length * self.lanes,), "private")
        address = self.emit("multiply", index, self.lanes)
        if index.type.lanes > 1:
            lane = self.emit("lane_numbers", integer(1), type=INT64.with_lanes(self.lanes))
            address = self.emit("add", address, lane)
        wide = self._widened.setdefault(buffer, wide)
        self.add(replace(access, buffer=wide, indices=(address,), mask=mask))

    def atomic(self, atomic: ir.Atomic, mask: ir.Atom | None) -> None:
        """If all lanes update one element, combine their values first, and make one atomic."""
        if atomic.indices[0].type.lanes > 1 or not is_combinable(atomic):
            self._lane_by_lane(atomic, mask)
            return
        (value,), operation = atomic.values, atomic.operation
        if mask:
            value = self.emit("select", mask, value, identity(operation, value.type))
        value = self.in_every_lane(value)
        while (half := value.type.lanes // 2) > 0:
            spilt = self._spill(value)
            halves = (self.load(spilt, integer(start), half) for start in (0, half))
            value = combine(self, operation, *halves)
        self.add(replace(atomic, values=(value,)))

    def _lane_by_lane(self, atomic: ir.Atomic, mask: ir.Atom | None) -> None:
        is_active = mask and self.convert(mask, UINT8.with_lanes(self.lanes))
        atoms = (*atomic.indices, *atomic.values, is_active or ir.Constant(1, UINT8))
        spilt = {atom: self._spill(atom) for atom in atoms if atom.type.lanes > 1}
        results = ir.scratch("old", atomic.buffer.type, (self.lanes,), "private")
        lane = ir.Variable("lane", INT64)
        with self.inside(ir.For(lane, integer(0), integer(self.lanes), 1, ())):
            index, *values, flag = (
                self.load(spilt[atom], lane) if atom in spilt else atom for atom in atoms
            )
            with self.inside(ir.If(self.emit("not_equal", flag, 0), ())):
                old = atomic.target and ir.Variable("old", atomic.buffer.type)
                self.add(replace(atomic, indices=(index,), values=tuple(values), target=old))
                if old:
                    self.add(ir.Store(results, (lane,), old))
        if atomic.target:
            self.add(ir.Load(results, (integer(0),), atomic.target))

    def _spill(self, vector: ir.Atom) -> ir.Buffer:
        """Store a vector in a private array, so that its lanes can be loaded one at a time.

        LLVM turns the store and the loads into shuffles, so no memory is used.
        """
        buffer = ir.scratch("lanes", vector.type.with_lanes(1), (vector.type.lanes,), "private")
        self.add(ir.Store(buffer, (integer(0),), vector))
        return buffer


def is_combinable(atomic: ir.Atomic) -> bool:
    return not atomic.target and atomic.operation in COMBINATIONS
