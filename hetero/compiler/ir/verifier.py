"""Checks the rules of the IR, so that a faulty pass is caught before its code runs."""

from collections.abc import Iterator

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.printer import show
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import escaping_labels, target, walk


def verify(function: ir.Function, after: str = "translation") -> None:
    """Raise `AssertionError` for the first rule that is broken. `after` names the last pass."""
    for problem, statement in _problems(function):
        raise AssertionError(
            f"internal compiler error: after {after}, the IR of `{function.name}` {problem}:\n"
            f"{show((statement,))}"
        )


def _problems(function: ir.Function) -> Iterator[tuple[str, ir.Statement]]:
    # Ids need no assignment until work-items are mapped to threads. After that, several loops may
    # each assign them.
    ids = {each for axis in function.axes for each in (axis.id, axis.group, axis.local)}
    assigned: set[ir.Variable] = set(ids)
    for statement in walk(function.body):
        is_known = (
            isinstance(each, ir.Constant | ir.Input) or each in assigned
            for each in operands(statement)
        )
        if not all(is_known):
            yield "reads a variable before it is assigned", statement
        if result := target(statement):
            if result in assigned and not (result.mutable or result in ids):
                yield "assigns a variable twice", statement
            assigned.add(result)
        if isinstance(statement, ir.Assign) and statement.operation not in OPERATIONS:
            yield "uses an operation that is not in the table", statement
        elif not _is_well_typed(statement):
            yield "mixes types", statement
    if escaping_labels(function.body):
        yield "exits to a block that it is not in", ir.Loop(function.body)


def _is_well_typed(statement: ir.Statement) -> bool:
    match statement:
        case ir.Assign(result, operation, atoms):
            return OPERATIONS[operation].accepts(atoms, result.type)
        case ir.Load(buffer, _, atom) | ir.Store(buffer, _, atom):
            return atom.type[:2] == buffer.type[:2]
        case ir.If(condition):
            return condition.type == BOOL
        case ir.For(counter, start, stop):
            return counter.type == start.type == stop.type
    return True
