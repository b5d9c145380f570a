"""The adjoint of one value, and the arithmetic on it.

A side of a branch that is not taken must add nothing, but 0 times its NaN would be NaN. So an
adjoint goes with a *guard*, and stands for 0 where that is false. Products keep the guard, so a
select is needed only where adjoints with different guards meet, or where one is stored.
"""

from collections.abc import Iterable
from typing import NamedTuple

from hetero.compiler.gradients.form.functional import FunctionalBuilder, zero
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS, constant
from hetero.compiler.ir.operations.calculus import Symbolic

# The hint of each sum of adjoints. Unlike the kernel's own sums, they may round in any way.
SUM = "adjoint"
IS_NONZERO = "is_nonzero"  # that of each test whether an adjoint is 0


class Adjoint(NamedTuple):
    value: ir.Atom
    guard: ir.Atom
    is_settled: bool  # the value is 0 already where the guard is false


class AdjointBuilder(FunctionalBuilder):
    def guarded(self, value: ir.Atom) -> Adjoint:
        return Adjoint(value, self.emit("not_equal", value, 0, hint=IS_NONZERO), True)

    def settled(self, adjoint: Adjoint | None, like: ir.Atom) -> ir.Atom:
        """The number that an adjoint stands for. None stands for a zero of the type of `like`."""
        if adjoint is None:
            return zero(like.type)
        value, guard, is_settled = adjoint
        return value if is_settled else self.emit("select", guard, value, 0)

    def plus(self, first: ir.Atom, second: ir.Atom) -> ir.Atom:
        return self.emit("add", first, second, hint=SUM)

    def total(self, parts: Iterable[Adjoint]) -> Adjoint | None:
        sums: dict[ir.Atom, Adjoint] = {}
        for part in parts:
            if earlier := sums.get(part.guard):
                value = self.plus(earlier.value, part.value)
                part = Adjoint(value, part.guard, earlier.is_settled and part.is_settled)
            sums[part.guard] = part
        if len(sums) <= 1:
            return next(iter(sums.values()), None)
        value, *others = (self.settled(each, each.value) for each in sums.values())
        for other in others:
            value = self.plus(value, other)
        return self.guarded(value)

    def through(self, statement: ir.Assign, place: int, adjoint: Adjoint) -> Adjoint | None:
        """What the adjoint of an operation's result adds to that of one of its operands."""
        row, atoms = OPERATIONS[statement.operation], statement.operands
        if isinstance(row.derivatives, str) or not (derivative := row.derivatives[place]):
            return None
        value, guard, is_settled = adjoint
        if row.name == "select":
            is_chosen = atoms[0] if place == 1 else self.emit("invert", atoms[0])
            return Adjoint(value, self.emit("bitwise_and", guard, is_chosen), False)
        if row.has_slow_cases or row.is_library_call:  # its slope may be infinite, as a root's at 0
            guard = self.emit("bitwise_and", guard, self.guarded(value).guard)
        slope = derivative(*(Symbolic(self.emit, each) for each in (*atoms, statement.target)))
        factor = slope.atom if isinstance(slope, Symbolic) else constant(slope, value.type)
        if factor == constant(-1, value.type):
            value = self.emit("negative", value)
        elif factor != constant(1, value.type):
            value = self.emit("multiply", value, factor)
        is_finite = isinstance(factor, ir.Constant) and factor.value - factor.value == 0
        return Adjoint(self.convert(value, atoms[place].type), guard, is_settled and is_finite)
