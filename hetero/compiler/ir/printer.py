"""Names for variables, and the IR as text for people who work on the compiler."""

import re

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import bodies, carried, operands, target


def safe_word(hint: str) -> str:
    """Lower-case ASCII letters, digits and underscores, starting with a letter."""
    return re.sub(r"^[^a-z]+|[^a-z0-9_]", "", hint.lower())[:40] or "value"


class Names(dict[object, str]):
    """Gives each thing a name on first sight. The number keeps it clear of any keyword."""

    def __missing__(self, thing: object) -> str:
        hint = getattr(thing, "hint", None) or getattr(thing, "name", "label")
        self[thing] = f"{safe_word(str(hint))}_{len(self)}"
        return self[thing]


def show(body: ir.Body) -> str:
    return "\n".join(_lines(body, Names()))


def _lines(body: ir.Body, names: Names) -> list[str]:
    lines = []
    for statement in body:
        lines.append(_heading(statement, names))
        for number, inner in enumerate(bodies(statement)):
            if number and inner:
                lines.append("else")
            lines += ["    " + line for line in _lines(inner, names)]
    return lines


def _heading(statement: ir.Statement, names: Names) -> str:
    words = [getattr(statement, "operation", type(statement).__name__.lower())]
    words += [
        names[getattr(statement, part)] for part in ("label", "buffer") if hasattr(statement, part)
    ]
    words += [
        repr(atom.value) if isinstance(atom, ir.Constant) else names[atom]
        for atom in operands(statement)
    ]
    if result := target(statement):
        words.insert(0, f"{names[result]}: {result.type} =")
    if isinstance(statement, ir.For):
        words.append(f"step {statement.step}")
    if isinstance(statement, ir.For | ir.Loop) and (variables := carried(statement.body)):
        words.append(f"carrying {', '.join(names[each] for each in variables)}")
    return " ".join(words)


def excerpt(position: ir.Position | None) -> str:
    """The user's line as a traceback shows it, with carets under the span."""
    if position is None:
        return ""
    encoded = position.text.encode()
    start, stop = (len(encoded[:column].decode(errors="ignore")) for column in position[3:])
    indent = len(position.text) - len(position.text.lstrip())
    carets = " " * (start - indent) + "^" * max(stop - start, 1)
    heading = f'  File "{position.filename}", line {position.line}'
    return "\n    ".join([heading, position.text.strip(), carets])
