"""Loop fission: cuts a work-item's body into phases, each of which a whole block can run in turn.

A phase is one long loop, or the code between two. A value that another phase needs is computed
again there if that is cheap. Otherwise it waits in a *spill array*, which has an element for each
work-item of the block.
"""

from collections.abc import Collection

from hetero.compiler.analysis.loops.sources import STATE, Sources
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import LIBRARY
from hetero.compiler.ir.types import stored_as
from hetero.compiler.ir.walk import target, walk


class Phases:
    """`bodies` alternates between straight code and one of `loops`, and ends with straight code."""

    def __init__(
        self, body: ir.Body, loops: Collection[ir.For], sources: Sources, items: int
    ) -> None:
        self.sources, self.bodies = sources, [ir.Body()]
        self._cheap: set[ir.Atom] = set()
        self._costly: set[ir.Atom | None] = set()
        for statement in body:
            if isinstance(statement, ir.Assign | ir.Load) and self._is_cheap(statement):
                self._cheap.add(statement.target)
                continue
            self._costly.update(map(target, walk([statement])))
            if statement in loops:
                self.bodies += [(statement,), ()]
            else:
                self.bodies[-1] += (statement,)
        self._made = [dict.fromkeys(filter(None, map(target, walk(each)))) for each in self.bodies]
        self._read = list(map(atoms_read, self.bodies))
        self._spills = {
            variable: array_for(variable, items)
            for number, made in enumerate(self._made)
            for variable in made
            if any(variable in each for each in self._read[number + 1 :])
        }

    def _is_cheap(self, statement: ir.Assign | ir.Load) -> bool:
        return (
            STATE not in self.sources.of(statement.target)
            and getattr(statement, "operation", None) not in LIBRARY
            and self._costly.isdisjoint(operands(statement))
        )

    def whole(self, number: int, body: ir.Body, place: ir.Body) -> ir.Body:
        """Return `body`, which does one phase, with all that it needs from the others.

        The last statement of `place` gives the work-item's index in the spill arrays.
        """
        builder, made, is_loop = Builder(), self._made[number], number % 2
        earlier = {variable for each in self._made[:number] for variable in each}
        # A loop is run a few rounds at a time, so it comes after itself.
        later = {atom for each in self._read[number + 1 - is_loop :] for atom in each}
        used = {*atoms_read(body), *made}
        builder.draft += (*place, *self.sources.slice(used & self._cheap))
        for variable, array in self._spills.items():
            if variable in used and variable in earlier:
                fetch(builder, array, place, variable)
        builder.draft += body
        for variable, array in self._spills.items():
            if variable in made and variable in later:
                keep(builder, array, place, builder.read(variable))
        return freeze(builder.draft)


def atoms_read(body: ir.Body) -> set[ir.Atom]:
    return {atom for each in walk(body) for atom in operands(each)}


def array_for(value: ir.Variable, length: int) -> ir.Buffer:
    """Make a thread's array for values of this type. Bools are kept as bytes."""
    return ir.scratch(value.hint, stored_as(value.type), (length,), "local")


def keep(builder: Builder, array: ir.Buffer, place: ir.Body, value: ir.Atom) -> None:
    """Store a value at the index that the last statement of `place` has computed."""
    builder.add(ir.Store(array, (_index(place),), builder.convert(value, array.type)))


def fetch(builder: Builder, array: ir.Buffer, place: ir.Body, variable: ir.Variable) -> None:
    builder.assign(variable, builder.convert(builder.load(array, _index(place)), variable.type))


def _index(place: ir.Body) -> ir.Atom:
    index = target(place[-1])
    assert index
    return index
