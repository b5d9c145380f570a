"""Refuses a launch in which two work-items certainly update one element without an atomic.

An example is `total[0] += a[i]`. The check simulates a few work-items, for as long as their ids and
the launch's sizes decide what they do. It never refuses a kernel on suspicion, so it does not find
every race.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

from hetero.compiler.analysis.accesses import Accesses
from hetero.compiler.analysis.spinning import may_wait_for_others
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import fold
from hetero.compiler.ir.printer import excerpt
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import escaping_labels, target, walk
from hetero.language.errors import CompileError

Element = tuple[ir.Buffer, tuple[ir.Atom, ...]]

_MOST_CLEARED = 1024


class RaceCheck:
    """The race check of one kernel.

    Its verdict depends only on the launch's shape and on the inputs that `inputs` names, so it
    remembers the launches that it has passed.
    """

    def __init__(self, function: ir.Function, stores: set[ir.Store]) -> None:
        self._function, self._stores = function, stores
        self.inputs = sorted(_deciding_inputs(function.body, stores))
        self._cleared: set[tuple[Any, ...]] = set()

    def race(self, sizes: Mapping[str, Any]) -> ir.Store | None:
        """Return a store by which two work-items certainly update one element, or None."""
        ids = tuple(
            (axis, id)
            for axis in self._function.axes
            for id in sorted({1, axis.side})
            if id < sizes[axis.size.key]
        )
        question = (ids, *map(sizes.__getitem__, self.inputs))
        if question in self._cleared:
            return None
        if store := next(self._races(ids, sizes), None):
            return store
        if len(self._cleared) >= _MOST_CLEARED:
            self._cleared.clear()
        self._cleared.add(question)
        return None

    def check(self, sizes: Mapping[str, Any]) -> None:
        if store := self.race(sizes):
            name = store.buffer.name
            raise CompileError(
                f"in kernel `{self._function.name}`: several work-items update the same element "
                f"of `{name}` at once, so updates would be lost. Use ht.atomic_add({name}, "
                f"index, value), or another atomic.\n{excerpt(store.position)}"
            )

    def _races(
        self, ids: tuple[tuple[ir.Axis, int], ...], sizes: Mapping[str, Any]
    ) -> Iterator[ir.Store]:
        """Compare the updates of the first work-item with those of each work-item in `ids`."""
        simulate = partial(Simulation, self._function, self._stores, sizes)
        first = simulate({}).updated
        for axis, id in ids if first else ():
            for store, index in simulate({axis: id}).updated.items():
                if first.get(store) == index and (store.buffer.space == "global" or id < axis.side):
                    yield store


def race_check(function: ir.Function, accesses: Callable[[], Accesses]) -> RaceCheck | None:
    """Return the check for a kernel, or None if none of its launches can fail that check."""
    if not (stores := set(updates_in(function))):
        return None
    stores -= {each.statement for each in accesses().all if each.separates_neighbours}
    return RaceCheck(function, stores) if stores else None


def _deciding_inputs(body: ir.Body, stores: set[ir.Store]) -> set[str]:
    """Return the keys of the inputs that may decide where `stores` write, or whether they run."""
    # A value that was loaded from an array gets no entry, since a simulation cannot know it.
    sources: dict[ir.Atom, set[str]] = {}
    assigned = set(map(target, walk(body)))
    deciding: set[str] = set()
    for statement in walk(body):
        atoms = statement.indices if isinstance(statement, ir.Store) else operands(statement)
        if isinstance(statement, ir.Index):
            atoms = [statement.index]
        if any(each in assigned and each not in sources for each in atoms):
            continue
        keys = {each.key for each in atoms if isinstance(each, ir.Input)}
        keys.update(*(sources.get(each, ()) for each in atoms))
        if isinstance(statement, ir.Assign | ir.Index | ir.For):
            sources.setdefault(statement.target, set()).update(keys)
        if isinstance(statement, ir.If | ir.For) or statement in stores:
            deciding |= keys
    return deciding


def updates_in(function: ir.Function) -> list[ir.Store]:
    """Return the stores whose value was computed from the same element, as in `a[k] += 1`."""
    if may_wait_for_others(function.body):
        return []  # the kernel may guard its updates with a lock
    written: dict[ir.Atom, ir.Atom] = {}  # an index as the user wrote it, before its check
    sources: dict[ir.Atom, set[Element]] = {}
    found = []
    for statement in walk(function.body):
        if isinstance(statement, ir.Index):
            written[statement.target] = statement.index
        elif isinstance(statement, ir.Barrier):
            sources.clear()
        elif isinstance(statement, ir.Assign) and not _sets_flag(statement):
            parts = [sources[each] for each in statement.operands if each in sources]
            sources[statement.target] = set().union(*parts)
        elif isinstance(statement, ir.Access) and statement.buffer.space != "private":
            element = (statement.buffer, tuple(written.get(i, i) for i in statement.indices))
            if isinstance(statement, ir.Load):
                sources[statement.target] = {element}
            elif isinstance(statement, ir.Store) and element in sources.get(statement.value, ()):
                found.append(statement)
    return found


def _sets_flag(statement: ir.Assign) -> bool:
    """Return whether this sets or clears constant bits, which does no harm if done twice."""
    has_constant = any(isinstance(each, ir.Constant) for each in statement.operands)
    return has_constant and statement.operation in ("bitwise_or", "bitwise_and")


class Simulation:
    """Follows one work-item, and notes in `updated` the elements that `stores` certainly touch.

    It follows only the first round of each loop.
    """

    def __init__(
        self,
        function: ir.Function,
        stores: Collection[ir.Access],
        sizes: Mapping[str, Any],
        ids: Mapping[ir.Axis, int],
    ) -> None:
        self.stores, self.sizes = stores, sizes
        self.known: dict[ir.Atom | None, ir.Constant] = {}
        self.updated: dict[Any, list[ir.Constant]] = {}
        for axis in function.axes:
            numbers = (id := ids.get(axis, 0), *divmod(id, axis.side))
            for variable, number in zip((axis.id, axis.group, axis.local), numbers, strict=True):
                self.known[variable] = ir.Constant(number, INT64)
        self._run(function.body)

    def _values(self, *atoms: ir.Atom) -> list[ir.Constant] | None:
        values = list(self._known_of(atoms))
        return values if len(values) == len(atoms) else None

    def _known_of(self, atoms: tuple[ir.Atom, ...]) -> Iterator[ir.Constant]:
        for atom in atoms:
            if isinstance(atom, ir.Input) and atom.key in self.sizes:
                yield ir.Constant(self.sizes[atom.key], atom.type)
            elif value := (atom if isinstance(atom, ir.Constant) else self.known.get(atom)):
                yield value

    def _run(self, body: ir.Body) -> bool:
        """Follow `body`, and return whether the work-item certainly gets to its end."""
        return all(map(self._step, body))

    def _step(self, statement: ir.Statement) -> bool:
        match statement:
            case ir.Assign(result, operation, atoms):
                values = self._values(*atoms)
                if values and operation != "copy":
                    self._set(result, fold(operation, values, result.type))
                else:
                    self._set(result, values and values[0])
            case ir.Index(result, index):
                self._set(result, next(self._known_of((index,)), None))
            case ir.Store() | ir.Load() if statement in self.stores:
                if (values := self._values(*statement.indices)) is not None:
                    self.updated[statement] = values
            case ir.If(condition, body, otherwise) if values := self._values(condition):
                return self._run(body if values[0].value else otherwise)
            case ir.If() | ir.For() | ir.Loop() | ir.Block():
                return self._enter(statement)
        return not isinstance(statement, ir.Exit | ir.Fail)

    def _enter(self, statement: ir.If | ir.For | ir.Loop | ir.Block) -> bool:
        """Follow as much of a statement as is certain, then forget the values that it assigns."""
        if isinstance(statement, ir.Block) and self._run(statement.body):
            return True
        if isinstance(statement, ir.Loop):
            self._run(statement.body)
        elif isinstance(statement, ir.For):
            ends = self._values(statement.start, statement.stop)
            if ends and range(int(ends[0].value), int(ends[1].value), statement.step):
                self.known[statement.target] = ends[0]
                self._run(statement.body)
        for each in walk([statement]):
            self.known.pop(target(each), None)
        return not escaping_labels([statement])

    def _set(self, variable: ir.Variable, value: object) -> None:
        self.known.pop(variable, None)
        if isinstance(value, ir.Constant):
            self.known[variable] = value
