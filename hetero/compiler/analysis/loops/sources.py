"""Finds which ids and loop counters each value is computed from, and the code that computes it."""

from collections import Counter
from collections.abc import Iterable
from copy import copy

from hetero.compiler.analysis.integers.symbolic import Formula, formula, symbol
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import target, walk

# The sources of a value that was read from an array which the kernel never writes.
DATA = ir.Variable("data", BOOL)
# The sources of one that only its own work-item can compute, such as a mutable variable's.
STATE = ir.Variable("state", BOOL)

SourceSet = frozenset[ir.Variable]


def mutables_in(body: ir.Body) -> Counter[ir.Variable]:
    """Count how often each mutable variable is read or assigned."""
    atoms = (atom for each in walk(body) for atom in (*operands(each), target(each)))
    return Counter(each for each in atoms if isinstance(each, ir.Variable) and each.mutable)


class Sources:
    """In `for p in range(n): t += a[i, p]`, the sources of the element are `i`, `p` and `DATA`.

    Any thread can compute a value without `STATE` among its sources, for any work-item.
    """

    def __init__(self, body: ir.Body, ids: Iterable[ir.Variable]) -> None:
        accesses = (each for each in walk(body) if isinstance(each, ir.Store | ir.Atomic))
        self.written = {each.buffer for each in accesses}
        self._sources: dict[ir.Atom, SourceSet] = {id: frozenset([id]) for id in ids}
        self._definitions: dict[ir.Atom, ir.Statement] = {}
        self._uses = mutables_in(body)
        self._visit(body)

    def with_added(self, body: ir.Body) -> "Sources":
        """The analysis of the same code with these statements put in, at its end."""
        twin = copy(self)
        twin._sources, twin._definitions = dict(self._sources), dict(self._definitions)
        twin._uses = self._uses + mutables_in(body)
        twin._visit(body)
        return twin

    def of(self, *atoms: ir.Atom) -> SourceSet:
        each_one = ([STATE] if each.mutable else self._sources.get(each, ()) for each in atoms)
        return frozenset().union(*each_one)

    def is_constant_load(self, statement: ir.Statement) -> bool:
        if not isinstance(statement, ir.Load):
            return False
        return statement.buffer.space == "global" and statement.buffer not in self.written

    def slice(self, atoms: Iterable[ir.Atom]) -> ir.Body:
        """Return the statements that compute the atoms from ids, counters and inputs, in order."""
        needed, waiting = set(), list(atoms)
        while waiting:
            if (atom := waiting.pop()) in self._definitions and atom not in needed:
                needed.add(atom)
                waiting += operands(self._definitions[atom])
        return tuple(made for atom, made in self._definitions.items() if atom in needed)

    def outside(self, loop: ir.For) -> list[ir.Variable]:
        """Return the mutable variables that the loop shares with the code round it."""
        return [each for each, count in mutables_in(loop.body).items() if self._uses[each] > count]

    def polynomial(self, atom: ir.Atom) -> Formula | None:
        """Return an integer as a polynomial in the launch's inputs, if it is one."""
        if isinstance(atom, ir.Constant):
            return formula(int(atom.value))
        if isinstance(atom, ir.Input):
            return symbol(atom) if atom.type.is_integer else None
        made = self._definitions.get(atom)
        if not isinstance(made, ir.Assign) or not (made.cannot_wrap or made.operation == "convert"):
            return None
        rule, values = OPERATIONS[made.operation].polynomial, [*map(self.polynomial, made.operands)]
        return rule(*values) if rule and None not in values and atom.type.bits >= 32 else None

    def _visit(self, body: ir.Body) -> None:
        for statement in body:
            if (result := target(statement)) and not result.mutable:
                sources = self.of(*operands(statement))
                if isinstance(statement, ir.For):
                    sources = self.of(statement.start) | {result}
                elif isinstance(statement, ir.Assign):
                    self._definitions[result] = statement
                elif self.is_constant_load(statement):
                    self._definitions[result], sources = statement, sources | {DATA}
                else:
                    sources |= {STATE}
                self._sources[result] = sources
            for inner in bodies(statement):
                self._visit(inner)
