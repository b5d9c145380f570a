"""Finds two mistakes of cooperation: a barrier that only some reach, and a race that is certain."""

from collections.abc import Iterator
from typing import NamedTuple

from hetero.compiler.analysis.uniformity import Uniformity, within_group
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.ir.walk import walk
from hetero.language.errors import CompileError

Element = tuple[ir.Buffer, tuple[ir.Atom, ...]]

# Setting a flag twice does no harm.
_REPEATABLE = ("bitwise_or", "bitwise_and")


class Race(NamedTuple):
    """It happens in every launch that is longer than `length` on `axis`."""

    axis: int
    length: int
    message: str


def check_barriers(function: ir.Function) -> None:
    for uniformity in within_group(function.body, function.axes):
        for statement, cause in uniformity.causes.items():
            if isinstance(statement, ir.Barrier | ir.Collective):
                raise CompileError(
                    f"in kernel `{function.name}`: the whole group has to wait at this barrier, "
                    f"but only a part of it may get here.\n{_shown(statement)}\n"
                    f"That depends on this condition, which differs between work-items:\n"
                    f"{_shown(cause)}\n"
                    "Put only the work under the condition, and the barrier after it."
                )


def certain_races(function: ir.Function) -> Iterator[Race]:
    statements = list(walk(function.body))
    has_lock = any(isinstance(each, ir.Atomic) and each.target for each in statements)
    if has_lock or not (updates := _updates(statements)):
        return
    for number, axis in enumerate(function.axes):
        side = axis.side if function.group else 1
        ways = [(side, {axis.id: side, axis.group: 1}, {"global"})]
        if side > 1:
            ways.append((1, {axis.id: 1, axis.local: 1}, {"global", "local"}))
        for length, ids, spaces in ways:
            uniformity = Uniformity(function.body, ids)
            for store in updates:
                is_shared = all(uniformity.step(index) == 0 for index in store.indices)
                if is_shared and store.buffer.space in spaces and store not in uniformity.causes:
                    yield Race(number, length, _race_message(function, store))


def _updates(statements: list[ir.Statement]) -> list[ir.Store]:
    """Stores of a value that was computed from the same element."""
    written: dict[ir.Atom, ir.Atom] = {}  # an index as the user wrote it, before its check
    sources: dict[ir.Atom, set[Element]] = {}
    found = []
    for statement in statements:
        if isinstance(statement, ir.Index):
            written[statement.target] = statement.index
        elif isinstance(statement, ir.Barrier):
            sources.clear()
        elif isinstance(statement, ir.Assign) and statement.operation not in _REPEATABLE:
            parts = [sources[each] for each in statement.operands if each in sources]
            sources[statement.target] = set().union(*parts)
        elif isinstance(statement, ir.Access):
            element = (statement.buffer, tuple(written.get(i, i) for i in statement.indices))
            if isinstance(statement, ir.Load):
                sources[statement.target] = {element}
            elif isinstance(statement, ir.Store) and element in sources.get(statement.value, ()):
                found.append(statement)
    return found


def _race_message(function: ir.Function, store: ir.Store) -> str:
    name = store.buffer.name
    return (
        f"in kernel `{function.name}`: several work-items update the same element of `{name}` at "
        f"once, so some updates would be lost. Use ht.atomic_add({name}, index, value), or "
        f"ht.atomic_min or ht.atomic_max.\n{_shown(store)}"
    )


def _shown(statement: ir.Statement) -> str:
    return excerpt(statement.position) if statement.position else ""
