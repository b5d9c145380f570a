"""Constant folding, common-subexpression elimination and dead-code elimination, in one pass."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.operations import fold
from hetero.compiler.ir.walk import (
    escaping_labels,
    falls_through,
    target,
    walk,
    with_bodies,
    with_operands,
)
from hetero.compiler.passes.manager import Compilation, optimisation, required


@required
def simplify(body: ir.Body, compilation: Compilation) -> ir.Body:
    known, compilation.known_values = compilation.known_values, {}
    return simplified(body, known)


def simplified(body: ir.Body, replacements: Mapping[ir.Variable, ir.Atom] | None = None) -> ir.Body:
    """Fold constants, share repeated computations, and remove copies and dead code.

    Other passes call this to tidy what they have written. `replacements` has the values that an
    analysis has found for some variables.
    """
    body = _Simplifier(replacements or {}).run(_prune(body))
    # Dropping an arm of a branch leaves variables with one assignment, which may fold more.
    while settled := _assigned_once(body := _prune(body)):
        body = _Simplifier({}, settled).run(body)
    return body


@optimisation
def share_loads(body: ir.Body, compilation: Compilation) -> ir.Body:
    """Load each element only once, in arrays that the kernel never writes."""
    accesses = [each for each in walk(body) if isinstance(each, ir.Access)]
    written = {each.buffer for each in accesses if not isinstance(each, ir.Load)}
    constant = {each.buffer for each in accesses if each.buffer.space == "global"} - written
    return simplified(_Simplifier({}, constant_buffers=constant).run(body))


class _Simplifier:
    def __init__(
        self,
        replacements: Mapping[ir.Variable, ir.Atom],
        settled: Collection[ir.Variable] = (),
        constant_buffers: Collection[ir.Buffer] = (),
    ) -> None:
        self.replacements, self.settled = replacements, settled
        self.constant_buffers = constant_buffers
        self.renamed: dict[ir.Atom, ir.Atom] = {}
        self.definitions: dict[ir.Atom, ir.Assign] = {}
        self.available: ChainMap[Hashable, ir.Variable] = ChainMap()

    def run(self, body: ir.Body) -> ir.Body:
        self.available = self.available.new_child()
        result = self._statements(body)
        self.available = self.available.parents
        return result

    def _statements(self, body: ir.Body) -> ir.Body:
        result: list[ir.Statement] = []
        for statement in body:
            new = self._statement(with_operands(statement, self._rename))
            result += new
            if not falls_through(new):
                break
        return tuple(result)

    def _rename(self, atom: ir.Atom) -> ir.Atom:
        return self.renamed.get(atom, atom)

    def _statement(self, statement: ir.Statement) -> ir.Body:
        if isinstance(statement, ir.Assign | ir.Load):
            value = (
                self._loaded(statement)
                if isinstance(statement, ir.Load)
                else self._value(statement)
            )
            if value is None:
                return (statement,)
            self.renamed[statement.target] = value
            return ()
        if isinstance(statement, ir.If) and isinstance(statement.condition, ir.Constant):
            return self._statements(
                statement.body if statement.condition.value else statement.otherwise
            )
        if isinstance(statement, ir.Block) and not _is_exited(statement):
            return self._statements(_without_last_exit(statement.body, statement.label))
        statement = with_bodies(statement, self.run)
        # A block may just have lost its last exit, and then nothing after it can run.
        if isinstance(statement, ir.Block) and not falls_through(statement.body):
            is_exited = statement.label in escaping_labels(statement.body)
            return (statement,) if is_exited else statement.body
        return (statement,)

    def _loaded(self, load: ir.Load) -> ir.Atom | None:
        is_settled = not any(each.mutable for each in (load.target, *load.indices))
        if load.buffer not in self.constant_buffers or not is_settled:
            return None
        first = self.available.setdefault((load.buffer, load.indices), load.target)
        return None if first is load.target else first

    def _value(self, statement: ir.Assign) -> ir.Atom | None:
        """A constant or an earlier variable that can stand for the result, if there is one."""
        result, operation, atoms = statement.target, statement.operation, statement.operands
        if result in self.replacements:
            return self._rename(self.replacements[result])
        if any(each.mutable for each in atoms):
            return None
        if operation == "copy":
            is_single = not result.mutable or result in self.settled
            return atoms[0] if is_single and result.type == atoms[0].type else None
        if (folded := fold(operation, atoms, result.type)) is not None:
            return folded
        inner = self.definitions.get(atoms[0])
        if operation == "convert" and inner and inner.operation == "convert":
            original = inner.operands[0]
            is_round_trip = original.type == result.type and result.type.is_integer
            if (
                is_round_trip
                and inner.target.type.is_integer
                and inner.target.type.bits >= result.type.bits
            ):
                return original
        key = (operation, atoms, result.type)
        if key in self.available:
            return self.available[key]
        self.available[key], self.definitions[result] = result, statement
        return None


def _is_exited(block: ir.Block) -> bool:
    body = _without_last_exit(block.body, block.label)
    return any(isinstance(each, ir.Exit) and each.label is block.label for each in walk(body))


def _without_last_exit(body: ir.Body, label: ir.Label) -> ir.Body:
    if not body:
        return body
    last = body[-1]
    if isinstance(last, ir.Exit) and last.label is label:
        return body[:-1]
    if isinstance(last, ir.If):
        return (*body[:-1], with_bodies(last, lambda arm: _without_last_exit(arm, label)))
    return body


def _assigned_once(body: ir.Body) -> set[ir.Variable]:
    """Find the mutable variables that could be ordinary ones.

    Each has only one assignment. If that is in a loop, the variable is not read outside the loop.
    """
    counts: Counter[ir.Variable] = Counter()
    homes: dict[ir.Atom, ir.Statement | None] = {}
    leaked: set[ir.Atom] = set()

    def survey(statements: ir.Body, loops: tuple[ir.Statement | None, ...]) -> None:
        for statement in statements:
            leaked.update(
                each for each in operands(statement) if homes.get(each, statement) not in loops
            )
            if isinstance(statement, ir.Assign) and statement.target.mutable:
                source = statement.operands[0]
                is_plain = source.type == statement.target.type and not source.mutable
                counts[statement.target] += 1 if is_plain else 2
                homes[statement.target] = loops[-1]
            is_loop = isinstance(statement, ir.For | ir.Loop)
            for inner in bodies(statement):
                survey(inner, (*loops, statement) if is_loop else loops)

    survey(body, (None,))
    return {variable for variable, times in counts.items() if times == 1} - leaked


def _prune(body: ir.Body) -> ir.Body:
    """Keep only the statements on which a store, a check or a jump depends."""
    sources: dict[ir.Atom | None, list[ir.Atom]] = defaultdict(list)
    for statement in walk(body):
        is_pure = isinstance(statement, ir.Assign | ir.Load)
        sources[target(statement) if is_pure else None] += operands(statement)
    needed: set[ir.Atom] = set()
    waiting = sources.pop(None, [])
    while waiting:
        needed.add(atom := waiting.pop())
        waiting += sources.pop(atom, [])

    def keep(statements: ir.Body) -> ir.Body:
        kept = []
        for statement in statements:
            if isinstance(statement, ir.Assign | ir.Load) and statement.target not in needed:
                continue
            if isinstance(statement, ir.Atomic) and statement.target not in needed:
                statement = replace(statement, target=None)
            pruned = with_bodies(statement, keep)
            if any(bodies(pruned)) or not isinstance(pruned, ir.If | ir.For | ir.Block):
                kept.append(pruned)
        return tuple(kept)

    return keep(body)
