"""Joins kernels into one, in which a work-item runs each in turn. The caller shows that it may."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hetero.compiler.directives import Directives
from hetero.compiler.frontend.translate import Translation
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import clone, with_bodies, with_operands
from hetero.compiler.passes.manager import Compilation, run_passes
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.pipelines import FUSE
from hetero.compiler.variant import Variant

_OF_A_LEAF = re.compile(r"(data|offset|shape|stride|scalar|imaginary)_(\d+)(.*)")


class Part(NamedTuple):
    variant: Variant  # whose conditions hold
    leaves: tuple[int, ...]  # the number in the whole of each of its own; equal views get one


def fuse(parts: Sequence[Part], name: str) -> Translation:
    """What it has `fixed` includes the values of some inputs of its own."""
    axes = parts[0].variant.function.axes
    joiner, body = _Joiner(axes), list[ir.Statement]()
    fixed: dict[str, Any] = {}
    for part in parts:
        body += joiner.adopt(part)
        fixed |= {joiner.key(key): value for key, value in part.variant.translation.fixed.items()}
    fixed |= {key: constant.value for constant, key in joiner.constants.items()}
    # The parts have paired their own products and sums, and no more may be paired across them.
    directives = Directives(may_contract=False)
    function = run_passes(
        FUSE, Compilation(ir.Function(name, axes, tuple(body)), "exact", directives)
    )
    asked = frozenset().union(*(part.variant.translation.axes_asked for part in parts))
    return Translation(function, joiner.buffers, asked, [], {}, fixed, directives)


class _Joiner:
    """Gives each part the inputs and buffers of the whole."""

    def __init__(self, axes: tuple[ir.Axis, ...]) -> None:
        self.axes = axes
        self.inputs = {each.key: each for axis in axes for each in axis[1:4]}
        self.buffers: dict[int, ir.Buffer] = {}
        self.constants: dict[ir.Constant, str] = {}

    def adopt(self, part: Part) -> ir.Body:
        self.part, function = part, part.variant.function
        self.own = {
            buffer: self._buffer(part.leaves[leaf], buffer)
            for leaf, buffer in part.variant.translation.buffers.items()
        }
        ids = {own.id: axis.id for own, axis in zip(function.axes, self.axes, strict=True)}
        body = part.variant.checked_body
        if (
            part.variant.precision != "exact"
        ):  # or a product of one part might join a sum of the next
            body = Contraction(body).run(body)
        return self._body(clone(body, ids))

    def key(self, key: str) -> str:
        found = _OF_A_LEAF.fullmatch(key)
        return f"{found[1]}_{self.part.leaves[int(found[2])]}{found[3]}" if found else key

    def _atom(self, atom: Any) -> Any:
        if not isinstance(atom, ir.Input):
            return atom
        key = self.key(atom.key)
        return self.inputs.setdefault(key, replace(atom, key=key))

    def _buffer(self, leaf: int, buffer: ir.Buffer) -> ir.Buffer:
        renamed = replace(
            buffer,
            key=self.key(buffer.key),
            offset=self._atom(buffer.offset),
            shape=tuple(map(self._atom, buffer.shape)),
            strides=tuple(map(self._atom, buffer.strides)),
        )
        return self.buffers.setdefault(leaf, renamed)

    def _hidden(self, constant: ir.Constant) -> ir.Input:
        """Or a compiler would work out the next part's `log` of it, and round that its own way."""
        key = self.constants.setdefault(constant, f"constant_{len(self.constants)}")
        return ir.Input("constant", constant.type, key=key)

    def _body(self, body: ir.Body) -> ir.Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Access):  # a private array is each part's own
            buffer = self.own.setdefault(statement.buffer, replace(statement.buffer))
            statement = replace(statement, buffer=buffer)
        if isinstance(statement, ir.Store) and isinstance(statement.value, ir.Constant):
            statement = replace(statement, value=self._hidden(statement.value))
        if isinstance(statement, ir.Fail):
            shape, name = map(self.key, statement.failure.shape), self.part.variant.function.name
            failure = statement.failure._replace(shape=tuple(shape), kernel=name)
            statement = replace(statement, failure=failure)
        return with_bodies(with_operands(statement, self._atom), self._body)
