"""Joins kernels into one, in which each work-item runs them in turn.

`graphs/fusing.py` decides beforehand that this cannot change the result.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import clone, walk, with_bodies, with_operands
from hetero.compiler.kernel_ir import KernelIR
from hetero.compiler.passes.manager import Compilation, run_passes
from hetero.compiler.passes.scalar.fma import Contraction
from hetero.compiler.pipelines import FUSE
from hetero.compiler.signature import input_key
from hetero.compiler.variant import Variant

_KEY_OF_A_LEAF = re.compile(r"(data|offset|shape|stride|scalar|imaginary)_(\d+)(.*)")


class FusedPart(NamedTuple):
    variant: Variant  # the launch must meet its conditions
    # Item n is the number that this kernel's leaf n has in the fused kernel. Arguments that are the
    # same view of one array get the same number.
    leaves: tuple[int, ...]


def stored_constants(variants: Iterable[Variant]) -> list[ir.Constant]:
    """The constants that these kernels store, which a fused kernel takes as arguments instead.

    If one part stored a constant and the next took its `log`, the compiler would work that out
    itself, and might round it differently from the device.
    """
    statements = (each for variant in variants for each in walk(variant.checked_body))
    stored = (each.value for each in statements if isinstance(each, ir.Store))
    return list(dict.fromkeys(each for each in stored if isinstance(each, ir.Constant)))


def joined_name(variants: Iterable[Variant]) -> str:
    """The name of a kernel that does the work of these, such as "scale + shift x2"."""
    counts = Counter(each.function.name for each in variants)
    return " + ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())


def fused(parts: Sequence[FusedPart]) -> KernelIR:
    """Return one kernel that runs all the parts in turn.

    That kernel's arguments are those of all the parts, followed by their `stored_constants`.
    """
    axes = parts[0].variant.function.axes
    constants = stored_constants(part.variant for part in parts)
    joiner = _Joiner(axes, constants, first_leaf=sum(len(part.leaves) for part in parts))
    body: list[ir.Statement] = []
    fixed: dict[str, int] = {}
    for part in parts:
        body += joiner.adopt(part)
        fixed |= {joiner.key(key): value for key, value in part.variant.kernel_ir.fixed.items()}
    # Each part has formed its own multiply-adds. One across two parts would change the rounding.
    directives = Directives(may_contract=False)
    joined = ir.Function(joined_name(part.variant for part in parts), axes, tuple(body))
    function = run_passes(FUSE, Compilation(joined, "exact", directives))
    asked = frozenset().union(*(part.variant.kernel_ir.axes_asked for part in parts))
    return KernelIR(function, joiner.buffers, asked, fixed, {}, directives)


class _Joiner:
    """Rewrites each part to use the ids, inputs and buffers of the fused kernel."""

    def __init__(
        self, axes: tuple[ir.Axis, ...], constants: list[ir.Constant], first_leaf: int
    ) -> None:
        self.axes = axes
        self.inputs = {each.key: each for axis in axes for each in axis[1:4]}
        self.buffers: dict[int, ir.Buffer] = {}
        self.constants = {
            each: ir.Input("constant", each.type, key=input_key("scalar", leaf))
            for leaf, each in enumerate(constants, first_leaf)
        }

    def adopt(self, part: FusedPart) -> ir.Body:
        self.part, function = part, part.variant.function
        self.own = {
            buffer: self._buffer(part.leaves[leaf], buffer)
            for leaf, buffer in part.variant.kernel_ir.buffers.items()
        }
        ids = {own.id: axis.id for own, axis in zip(function.axes, self.axes, strict=True)}
        body = part.variant.checked_body
        if part.variant.precision != "exact":
            body = Contraction(body).run(body)
        return self._body(clone(body, ids))

    def key(self, key: str) -> str:
        """The key that an input of the current part has in the fused kernel."""
        found = _KEY_OF_A_LEAF.fullmatch(key)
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

    def _body(self, body: ir.Body) -> ir.Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: ir.Statement) -> ir.Statement:
        statement = with_operands(statement, self._atom)
        if isinstance(statement, ir.Access):  # each part keeps its own private arrays
            buffer = self.own.setdefault(statement.buffer, replace(statement.buffer))
            statement = replace(statement, buffer=buffer)
        if isinstance(statement, ir.Store) and isinstance(statement.value, ir.Constant):
            statement = replace(statement, value=self.constants[statement.value])
        if isinstance(statement, ir.Fail):
            shape, name = map(self.key, statement.failure.shape), self.part.variant.function.name
            failure = statement.failure._replace(shape=tuple(shape), kernel=name)
            statement = replace(statement, failure=failure)
        return with_bodies(statement, self._body)
