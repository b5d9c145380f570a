"""Reads indices as sums of ids, loop counters and values that the launch fixes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from hetero.compiler.analysis.affine import weights
from hetero.compiler.gradients.form.functional import Conditional, definers, origin_of
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, integer
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import DIVISIONS
from hetero.compiler.ir.types import INT64

# Each atom with its weight. The constant term is under None.
Terms = tuple[tuple[ir.Atom | None, int], ...]

# For the ways of handling an edge: the operands that an index equals everywhere else.
_USUAL_OPERANDS = {"mod": (0,), "minimum": (0, 1), "maximum": (0, 1), "select": (1, 2)}


class LinearIndex(NamedTuple):
    terms: Terms
    # If not, it is a guess: `u[max(i - 1, 0)]` and `u[(i - 1) % n]` are nearly always at `i - 1`.
    is_exact: bool


class IndexReader:
    """`plain` has the targets of the `Index` checks that never get a negative index."""

    def __init__(self, body: ir.Body, plain: Collection[ir.Atom]) -> None:
        self.definers, self._plain = definers(body), plain
        self._sums: dict[ir.Atom, LinearIndex] = {}
        self._fixed: dict[ir.Atom, bool] = {}

    def is_fixed(self, atom: ir.Atom | None) -> bool:
        """Whether the launch decides it, and it can be computed anywhere without harm."""
        if not isinstance(atom, ir.Variable) or isinstance(atom, ir.Input):
            return True
        if atom not in self._fixed:
            made = self.definers.get(atom)
            is_pure = isinstance(made, ir.Index) or (isinstance(made, ir.Assign) and _is_safe(made))
            self._fixed[atom] = bool(made and is_pure and all(map(self.is_fixed, operands(made))))
        return self._fixed[atom]

    def computing(self, atom: ir.Atom | None) -> ir.Body:
        """The statements that compute a value which the launch fixes, in order."""
        if not (made := atom and self.definers.get(atom)):
            return ()
        earlier = (each for operand in operands(made) for each in self.computing(operand))
        return (*dict.fromkeys(earlier), made)

    def constant(self, index: ir.Atom) -> int | None:
        """The value of an index, if it is a constant that does not count from the end."""
        if isinstance(check := self.definers.get(index), ir.Index):
            index = check.index
        return int(index.value) if isinstance(index, ir.Constant) and index.value >= 0 else None

    def linear(self, atom: ir.Atom) -> LinearIndex:
        if isinstance(atom, ir.Constant):
            return LinearIndex(((None, int(atom.value)),) * bool(atom.value), True)
        if atom not in self._sums:
            self._sums[atom] = self._read(atom) or LinearIndex(((atom, 1),), True)
        return self._sums[atom]

    def _read(self, atom: ir.Atom) -> LinearIndex | None:
        made = self.definers.get(atom)
        if isinstance(made, ir.Index) and origin_of(atom) in self._plain:
            return self.linear(made.index)
        if isinstance(made, ir.Assign) and (factors := weights(made)):
            parts = [self.linear(each) for each in made.operands]
            total: Counter[ir.Atom | None] = Counter()
            for factor, part in zip(factors, parts, strict=True):
                total.update({key: factor * weight for key, weight in part.terms})
            terms = tuple(each for each in total.items() if each[1])
            return LinearIndex(terms, all(each.is_exact for each in parts))
        usual = [] if self.is_fixed(atom) else _usual_values(atom, made)
        guess = next((each for each in usual if not self.is_fixed(each)), None)
        return self.linear(guess)._replace(is_exact=False) if guess else None


def sum_of(builder: Builder, terms: Terms, names: Mapping[Any, ir.Atom]) -> ir.Atom:
    """Emit the value of some terms. `names` replaces atoms in them."""
    total: ir.Atom = integer(0)
    for key, weight in sorted(terms, key=lambda each: each[0] is None):
        value = integer(1) if key is None else builder.convert(names.get(key, key), INT64)
        total = builder.emit("add", total, builder.emit("multiply", value, weight))
    return total


def are_apart(first: Iterable[ir.Atom], second: Iterable[ir.Atom], reader: IndexReader) -> bool:
    """Whether two elements certainly differ, since they have different constants on some axis."""
    pairs = zip(map(reader.constant, first), map(reader.constant, second), strict=True)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _is_safe(statement: ir.Assign) -> bool:
    last = statement.operands[-1]
    return statement.operation not in DIVISIONS or (
        isinstance(last, ir.Constant) and last.value > 0
    )


def _usual_values(atom: ir.Atom, made: ir.Statement | None) -> list[ir.Atom]:
    if isinstance(made, ir.Index):
        return [made.index]
    if isinstance(made, ir.Assign):
        return [made.operands[each] for each in _USUAL_OPERANDS.get(made.operation, ())]
    if isinstance(made, Conditional):
        place = made.outputs.index(atom)
        return [made.results[place], made.other_results[place]]
    return []
