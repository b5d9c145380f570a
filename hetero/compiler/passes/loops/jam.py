"""Unroll-and-jam: runs several copies of a body in step, as one body with one set of loops.

Whatever two copies would both compute is computed once. In a matrix product, 6 x 4 copies of
`t += a[i, p] * b[p, j]` then make 6 + 4 loads for their 24 multiply-adds.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import clone, escaping_labels, with_bodies

Renaming = dict[Any, Any]


def jammed(body: ir.Body, copies: list[Renaming]) -> ir.Body:
    """Return one copy of `body` for each renaming, which is what `clone` takes.

    Every copy makes its loads before any copy makes the next store. So two copies may stand for the
    same work-item, even in `a[p, j] += 1`, provided that the store is not in a branch.
    """
    return jammed_with_names(body, [dict(each) for each in copies])


def jammed_with_names(body: ir.Body, copies: Sequence[Renaming]) -> ir.Body:
    """The same, but each renaming gets the new variables of its copy."""
    return _Jam(copies).joined(body)


class _Jam(Builder):
    def __init__(self, copies: Sequence[Renaming]) -> None:
        super().__init__()
        self.copies = copies

    def joined(self, body: ir.Body) -> ir.Body:
        with self.into() as draft:
            stretch: list[ir.Statement] = []
            for statement in body:
                if isinstance(statement, ir.Assign | ir.Load):
                    stretch.append(statement)
                    continue
                self._in_turn(stretch)
                stretch = []
                if isinstance(statement, ir.For | ir.If) and self._is_shared(statement):
                    self._once(statement)
                else:
                    self._in_turn([statement])
            self._in_turn(stretch)
        return freeze(draft)

    def _in_turn(self, stretch: list[ir.Statement]) -> None:
        """Write the whole stretch for one copy before the next, which needs few registers."""
        results: dict[tuple[object, ...], ir.Variable] = {}
        for renamed in self.copies:
            for statement in stretch:
                if not isinstance(statement, ir.Assign | ir.Load) or statement.target.mutable:
                    self.draft += clone((statement,), renamed)
                    continue
                key = (statement, *_operands(statement, renamed))
                if key not in results:
                    self.draft += clone((statement,), renamed)
                    results[key] = renamed[statement.target]
                renamed[statement.target] = results[key]

    def _is_shared(self, statement: ir.For | ir.If) -> bool:
        """Whether all copies take the same way through a branch, or the same rounds of a loop."""
        ways = {_operands(statement, each) for each in self.copies}
        return len(ways) == 1 and not escaping_labels([statement])

    def _once(self, statement: ir.For | ir.If) -> None:
        (header,) = clone((with_bodies(statement, lambda _: ()),), self.copies[0])
        if isinstance(statement, ir.For):
            for renamed in self.copies:
                renamed[statement.target] = self.copies[0][statement.target]
        inner = {name: self.joined(getattr(statement, name)) for name in statement.body_fields}
        self.draft.append(replace(header, **inner))  # type: ignore[arg-type]


def _operands(statement: ir.Statement, renamed: Renaming) -> tuple[ir.Atom, ...]:
    return tuple(renamed.get(each, each) for each in operands(statement))
