"""Checks the rules of the IR, so that a faulty pass is caught before its code runs."""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import result_type
from hetero.compiler.ir.printer import show
from hetero.compiler.ir.types import BOOL
from hetero.compiler.ir.walk import escaping_labels, operands, target, walk

_FREELY_TYPED = {
    "convert",
    "truncate",
    "reinterpret",
    "ldexp",
    "lane_numbers",
    "any",
    "first",
    "shuffle",
    "vector",
    "part",
}


def verify(function: ir.Function) -> None:
    """Raise `AssertionError` for the first broken rule."""
    assigned: set[ir.Variable] = set()
    ids = {each for axis in function.axes for each in (axis.id, axis.group, axis.local)}
    for statement in walk(function.body):
        for atom in operands(statement):
            known = isinstance(atom, ir.Constant | ir.Input) or atom in assigned or atom in ids
            _require(known, "reads a variable before it is assigned", statement)
        if result := target(statement):
            _require(result.mutable or result not in assigned, "assigns twice", statement)
            assigned.add(result)
        _require(_is_well_typed(statement), "mixes types", statement)
    _require(not escaping_labels(function.body), "exits to no block", ir.Loop(function.body))


def _is_well_typed(statement: ir.Statement) -> bool:
    match statement:
        case ir.Assign(result, operation, atoms) if operation not in _FREELY_TYPED:
            values = atoms[1:] if operation == "select" else atoms
            expected = result_type(operation, atoms)
            return len({atom.type[:2] for atom in values}) == 1 and result.type[:2] == expected[:2]
        case ir.Load(buffer, _, atom) | ir.Store(buffer, _, atom):
            return atom.type[:2] == buffer.type[:2]
        case ir.If(condition):
            return condition.type == BOOL
        case ir.For(counter, start, stop):
            return counter.type == start.type == stop.type
    return True


def _require(condition: bool, problem: str, statement: ir.Statement) -> None:
    if not condition:
        raise AssertionError(f"internal compiler error: the IR {problem}:\n{show((statement,))}")
