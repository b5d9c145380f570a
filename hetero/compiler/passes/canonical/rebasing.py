"""Makes a loop count from 0 if its length is the same in all work-items, but its start is not.

`for k in range(j - r, j + r + 1): t += w[k - j + r] * a[k]` becomes `for c in range(2 * r + 1):
t += w[c] * a[j - r + c]`. All work-items then run the same rounds, and read the same `w[c]`.
"""

from dataclasses import replace

from hetero.compiler.analysis.integers import transfer
from hetero.compiler.analysis.integers.symbolic import Factor, Formula, formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, integer
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, optimisation
from hetero.compiler.passes.scalar.simplify import simplified

_LARGEST_WEIGHT = 2**10
_ENDLESS = 2**52  # no loop gets through this many rounds


@optimisation
def rebase_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    loops = (each for each in walk(body) if isinstance(each, ir.For))
    if not any(_may_vary(each.start) or _may_vary(each.stop) for each in loops):
        return body
    rebasing = _Rebasing()
    result = rebasing.run(body)
    return simplified(result) if rebasing.has_changed else body


def _may_vary(atom: ir.Atom) -> bool:
    return not isinstance(atom, ir.Constant | ir.Input)


class _Rebasing(Rewriter):
    """Follows the int64 values that cannot wrap, as polynomials in the values that it cannot."""

    def __init__(self) -> None:
        super().__init__()
        self.has_changed = False
        self._counters: set[Factor] = set()  # the new ones
        self._values: dict[ir.Atom, Formula] = {}
        self._atoms: dict[Factor, ir.Atom] = {}
        self._fixed: set[ir.Atom] = set()  # the variables that the launch alone decides

    def rewrite(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.For) and (length := self._length(statement)):
            counter = ir.Variable(statement.target.hint, INT64)
            self.has_changed = True
            self._counters.update(self._value(counter).symbols())
            loop = replace(statement, target=counter, start=integer(0), stop=self._stop(length))
            old = ir.Assign(statement.target, "add", (statement.start, counter), cannot_wrap=True)
            super().rewrite(replace(loop, body=(old, *statement.body)))
        elif not (isinstance(statement, ir.Assign) and self._cancels(statement)):
            super().rewrite(statement)

    def _length(self, loop: ir.For) -> Formula | None:
        """The loop's length, if it is linear in at most one value, which the launch decides."""
        start, stop = self._value(loop.start), self._value(loop.stop)
        length = stop - start
        is_small = all(abs(each) <= _LARGEST_WEIGHT for each in length.terms.values())
        is_simple = is_small and length.is_fixed and len(list(length.symbols())) <= 1
        return length if is_simple and not start.is_fixed and loop.target.type == INT64 else None

    def _stop(self, length: Formula) -> ir.Atom:
        """Compute a length such as `2 * r + 1`. With `r` clamped, that cannot overflow."""
        for factor in length.symbols():
            atom = self._atoms[factor]
            if length != formula(factor) and not getattr(atom, "rank", 0):
                atom = self.emit("minimum", self.emit("maximum", atom, -_ENDLESS), _ENDLESS)
                weight, rest = length.split(factor)
                return self._compute(weight * self._value(atom) + rest)
        return self._compute(length)

    def _cancels(self, statement: ir.Assign) -> bool:
        """Note a result. If an id has dropped out, as in `(i + 1) * n - i * n`, compute it anew."""
        result, atoms = statement.target, statement.operands
        if not result.mutable and not any(_may_vary(e) and e not in self._fixed for e in atoms):
            self._fixed.add(result)
        if not statement.cannot_wrap or any(each.type != INT64 for each in (result, *atoms)):
            return False
        values = list(map(self._value, atoms))
        value = transfer.exact(statement.operation, values)
        if value is None or not transfer.is_small(value):
            return False
        self._values[result], left = value, set(value.symbols())
        lost = {symbol for each in values for symbol in each.symbols() if symbol.is_local} - left
        if cancels := bool(lost and (value.is_fixed or left & self._counters)):
            self.has_changed = True
            self.assign(result, self._compute(value))
        return cancels

    def _value(self, atom: ir.Atom) -> Formula:
        if isinstance(atom, ir.Constant):
            return formula(int(atom.value))
        if atom not in self._values:
            is_local = _may_vary(atom) and atom not in self._fixed
            name = f"value_{len(self._atoms)}"
            factor = Factor(name, INT64.lowest, INT64.highest, is_local=is_local)
            self._atoms[factor], self._values[atom] = atom, formula(factor)
        return self._values[atom]

    def _compute(self, value: Formula) -> ir.Atom:
        terms = (
            self.chain("multiply", [integer(weight), *map(self._atoms.__getitem__, monomial)])
            for monomial, weight in sorted(value.terms.items())
        )
        return self.chain("add", [integer(0), *terms])
