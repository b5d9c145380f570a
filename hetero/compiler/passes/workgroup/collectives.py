"""Lowers `ht.group_sum`, `group_scan` and their kin to local memory, barriers and shuffles."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import INT32, INT64, Type
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.scalar.simplify import simplified
from hetero.compiler.passes.workgroup.combining import combine, identity


@required
def lower_collectives(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not compilation.function.group:
        return body
    return simplified(
        _CollectiveLowering(compilation.function.axes, compilation.target.warp).run(body)
    )


class _CollectiveLowering(Rewriter):
    """`warp` is how many work-items can read each other's registers, or 0 if none can.

    Each group operation starts with a barrier, for two reasons. The operations share one local
    array, which a slow work-item may still be reading for the previous operation. And if a
    work-item has failed a check, its whole group leaves at the barrier, so no shuffle reads from a
    thread that has gone.
    """

    def __init__(self, axes: tuple[ir.Axis, ...], warp: int) -> None:
        super().__init__()
        self.axes, self.size = axes, math.prod(axis.side for axis in axes)
        self.warp = warp if warp and self.size % warp == 0 else 0
        self.arrays: dict[Type, ir.Buffer] = {}

    def rewrite(self, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.Collective):
            super().rewrite(statement)
            return
        type, length = statement.value.type, self.size // (self.warp or 1)
        shared = self.arrays.setdefault(type, ir.scratch("shared", type, (length,), "local"))
        way = self._in_warps if self.warp else self._scan if statement.is_scan else self._tree
        self.assign(statement.target, way(statement, shared, self.place_in_group(self.axes)))

    @contextmanager
    def _halvings(self, *, growing: bool) -> Iterator[ir.Atom]:
        """A loop over the powers of two below the group's size."""
        count, power = (self.size - 1).bit_length(), ir.Variable("power", INT64)
        ends = (0, count, 1) if growing else (count - 1, -1, -1)
        with self.inside(ir.For(power, integer(ends[0]), integer(ends[1]), ends[2], ())):
            self.add(ir.Barrier())
            yield self.emit("left_shift", integer(1), power, hint="distance")

    def _tree(self, job: ir.Collective, shared: ir.Buffer, place: ir.Atom) -> ir.Atom:
        self.add(ir.Barrier())
        self.add(ir.Store(shared, (place,), job.value))
        with self._halvings(growing=False) as distance:
            count = self.emit("minimum", distance, self.emit("subtract", self.size, distance))
            with self.inside(ir.If(self.emit("less", place, count), ())):
                pair = [
                    self.load(shared, each) for each in (place, self.emit("add", place, distance))
                ]
                self.add(ir.Store(shared, (place,), combine(self, job.operation, *pair)))
        self.add(ir.Barrier())
        return self.load(shared, integer(0))

    def _scan(self, job: ir.Collective, shared: ir.Buffer, place: ir.Atom) -> ir.Atom:
        total = self.variable("total", job.value)
        with self._halvings(growing=True) as distance:
            self.add(ir.Store(shared, (place,), self.read(total)))
            self.add(ir.Barrier())
            with self.inside(ir.If(self.emit("less_equal", distance, place), ())):
                earlier = self.load(shared, self.emit("subtract", place, distance))
                self.assign(total, combine(self, job.operation, earlier, self.read(total)))
        return self.read(total)

    def _in_warps(self, job: ir.Collective, shared: ir.Buffer, place: ir.Atom) -> ir.Atom:
        """Each warp scans its own values, and then the totals of all the warps."""
        warps, nothing = self.size // self.warp, identity(job.operation, job.value.type)
        lane, warp = (self.emit(name, place, self.warp) for name in ("mod", "floor_divide"))
        self.add(ir.Barrier())
        own = self._scan_warp(job.operation, job.value, lane, self.warp)
        with self.inside(ir.If(self.emit("equal", lane, self.warp - 1), ())):
            self.add(ir.Store(shared, (warp,), own))
        self.add(ir.Barrier())
        totals = self.load(shared, self.emit("minimum", lane, warps - 1))
        totals = self._scan_warp(job.operation, totals, lane, warps)
        if not job.is_scan:
            return self._shuffle(totals, integer(warps - 1))
        earlier = self._shuffle(totals, self.emit("subtract", warp, 1))
        earlier = self.emit("select", self.emit("less", 0, warp), earlier, nothing)
        return combine(self, job.operation, earlier, own)

    def _scan_warp(self, operation: str, value: ir.Atom, lane: ir.Atom, length: int) -> ir.Atom:
        for distance in (1 << power for power in range((length - 1).bit_length())):
            earlier = self._shuffle(value, self.emit("subtract", lane, distance))
            has_earlier = self.emit("less_equal", distance, lane)
            value = self.emit(
                "select", has_earlier, combine(self, operation, earlier, value), value
            )
        return value

    def _shuffle(self, value: ir.Atom, lane: ir.Atom) -> ir.Atom:
        return self.emit("shuffle", self.convert(lane, INT32), value)
