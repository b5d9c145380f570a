"""Names for variables, and the IR as text for people who work on the compiler."""

import re
from collections import Counter
from collections.abc import Iterable

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.walk import target


def safe_word(hint: str) -> str:
    """Reduce a hint to lower-case ASCII letters, digits and underscores, with a letter first."""
    return re.sub(r"^[^a-z]+|[^a-z0-9_]", "", hint.lower())[:40] or "value"


class Names(dict[object, str]):
    """Gives each thing a name on first sight. The number keeps it clear of any keyword."""

    def __missing__(self, thing: object) -> str:
        hint = getattr(thing, "hint", None) or getattr(thing, "name", "label")
        self[thing] = f"{safe_word(str(hint))}_{len(self)}"
        return self[thing]


class _ShortNames(dict[object, str]):
    """Names for people to read. A second thing with the name `t` is called `t.2`."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def __missing__(self, thing: object) -> str:
        if isinstance(thing, ir.Constant):
            return repr(thing.value)
        word = safe_word(str(getattr(thing, "hint", None) or getattr(thing, "name", "label")))
        self._counts[word] += 1
        self[thing] = word if self._counts[word] == 1 else f"{word}.{self._counts[word]}"
        return self[thing]


def show(body: ir.Body) -> str:
    return "\n".join(_lines(body, _ShortNames()))


def _lines(body: ir.Body, names: _ShortNames) -> list[str]:
    lines = []
    for statement in body:
        lines.append(_heading(statement, names))
        for number, inner in enumerate(bodies(statement)):
            if number and inner:
                lines.append("else")
            lines += ["    " + line for line in _lines(inner, names)]
    return lines


def _heading(statement: ir.Statement, names: _ShortNames) -> str:
    """One statement without its bodies, such as `t: float32 = add x 1.0`."""
    words, atoms = [type(statement).__name__.lower()], operands(statement)
    if name := getattr(statement, "operation", getattr(statement, "function", None)):
        words = [name] if isinstance(statement, ir.Assign) else [*words, name]
    if isinstance(statement, ir.Access):
        words.append(
            f"{names[statement.buffer]}[{', '.join(map(names.__getitem__, statement.indices))}]"
        )
        atoms = atoms[len(statement.indices) :]
    elif isinstance(statement, ir.Block | ir.Exit):
        words.append(names[statement.label])
    elif isinstance(statement, ir.Fail):
        words.append(statement.failure.exception.__name__)
    words += [names[each] for each in atoms]
    if isinstance(statement, ir.For):
        words.append(f"step {statement.step}")
    if isinstance(statement, ir.Repeating) and (variables := statement.carried):
        words.append(f"carrying {', '.join(names[each] for each in variables)}")
    if result := target(statement):
        words.insert(0, f"{'mutable ' * result.mutable}{names[result]}: {result.type} =")
    return " ".join(words)


def excerpt(position: ir.Position | None) -> str:
    """Show the user's line as a traceback does, with carets under the span."""
    if position is None:
        return ""
    encoded = position.text.encode()
    start, stop = (len(encoded[:column].decode(errors="ignore")) for column in position[3:])
    indent = len(position.text) - len(position.text.lstrip())
    carets = " " * (start - indent) + "^" * max(stop - start, 1)
    heading = f'  File "{position.filename}", line {position.line}'
    return "\n    ".join([heading, position.text.strip(), carets])


def traceback(position: ir.Position | None, calls: Iterable[tuple[str, ir.Position]]) -> list[str]:
    """Show a line, and then the calls of helpers that led to it."""
    callers = [f"`{name}` was called from\n{excerpt(place)}" for name, place in calls]
    return [excerpt(position), *callers] if position else callers
