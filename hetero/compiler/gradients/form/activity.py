"""Activity analysis: which values have a derivative by the elements of which arrays."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from hetero.compiler.gradients.form.functional import Conditional, FoldLoop
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import OPERATIONS
from hetero.compiler.ir.walk import target, walk


class Activity:
    def __init__(self, body: ir.Body) -> None:
        self._users: dict[object, list[object]] = defaultdict(list)
        for statement in walk(body):
            for source, result in _flows(statement):
                if source.type.is_float and result.type.is_float:
                    self._users[source].append(result)

    def varied_by(self, buffers: Iterable[ir.Buffer]) -> set[object]:
        """The variables and the arrays to which a derivative flows from these arrays."""
        found: set[object] = set()
        waiting = [user for each in buffers for user in self._users.get(each, ())]
        while waiting:
            if (thing := waiting.pop()) not in found:
                found.add(thing)
                waiting += self._users.get(thing, ())
        return found


def _flows(statement: ir.Statement) -> Iterator[tuple[Any, Any]]:
    """Yield each variable or array that it reads, with one whose derivative depends on that."""
    match statement:
        case ir.Assign(result, operation, atoms):
            if not isinstance(slopes := OPERATIONS[operation].derivatives, str):
                yield from ((a, result) for a, slope in zip(atoms, slopes, strict=False) if slope)
        case ir.Collective(result, _, value):
            yield value, result
        case Conditional(outputs):
            yield from zip(statement.results + statement.other_results, outputs * 2, strict=True)
        case FoldLoop(outputs):
            yield from zip(statement.inits + statement.results, statement.params * 2, strict=True)
            yield from zip(statement.params, outputs, strict=True)
        case ir.Store(buffer, _, value):
            yield value, buffer
        case ir.Atomic(buffer, _, _, values):
            yield values[-1], buffer
    if isinstance(statement, ir.Access) and target(statement):
        yield statement.buffer, target(statement)
