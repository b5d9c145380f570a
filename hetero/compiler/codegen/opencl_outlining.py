"""Moves bulky statements into functions of their own, once a kernel has many of them.

An OpenCL driver for CPUs inlines each math function, and each lane of a masked access. Its compile
time then grows with the square of their number.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from hetero.compiler.codegen.opencl_numbers import type_name
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.walk import target, with_operands

_MOST_IN_PLACE = 16

Spell = Callable[[Any], list[str]]


class Outliner:
    def __init__(self, text: Callable[[ir.Atom | ir.Buffer], str]) -> None:
        self.text = text
        self.definitions: list[str] = []
        self._names: dict[Hashable, str] = {}
        self._count = 0

    def lines(self, statement: ir.Assign | ir.Access, spell: Spell) -> list[str]:
        """Print the first few statements with `spell`, and later ones as calls of a function."""
        self._count += 1
        if self._count <= _MOST_IN_PLACE:
            return spell(statement)
        atoms, result = operands(statement), target(statement)
        if isinstance(statement, ir.Assign):
            kind: Hashable = statement.operation
            arguments: list[ir.Atom | ir.Buffer] = [*atoms]
        else:
            kind, arguments = (statement.buffer, statement.step), [statement.buffer, *atoms]
        key = (kind, result and result.type, *(each.type for each in atoms))
        if key not in self._names:
            self._names[key] = f"outlined{len(self._names)}"
            self._define(self._names[key], statement, spell)
        call = f"{self._names[key]}({', '.join(map(self.text, arguments))});"
        return [f"{self.text(result)} = {call}" if result else call]

    def _define(self, name: str, statement: Any, spell: Spell) -> None:
        general = with_operands(statement, lambda atom: ir.Variable("operand", atom.type))
        parameters = [f"{type_name(each.type)} {self.text(each)}" for each in operands(general)]
        if isinstance(general, ir.Access):
            buffer, const = general.buffer, "const " * isinstance(general, ir.Load)
            pointer = f"{buffer.space} {const}{type_name(buffer.type)} *{self.text(buffer)}"
            parameters.insert(0, pointer)
        if old := target(general):
            result, returned = ir.Variable("result", old.type), type_name(old.type)
            lines = spell(replace(general, target=result))
            body = [f"{returned} {self.text(result)};", *lines, f"return {self.text(result)};"]
        else:
            returned, body = "void", spell(general)
        head = f"__attribute__((noinline)) {returned} {name}({', '.join(parameters)})"
        self.definitions += [head, "{", *(f"    {each}" for each in body), "}\n"]
