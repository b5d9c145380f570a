"""Warns of the races that can be seen without running a kernel. `ht.debug` finds the rest."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice, product
from typing import Any, NamedTuple

from hetero.compiler.analysis.accesses import Accesses
from hetero.compiler.analysis.races import Simulation, updates_in
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.walk import accesses_by_buffer, contains, target, walk

_MOST_ITEMS = 24  # that are simulated
_Ids = tuple[int, ...]


class Suspicions(NamedTuple):
    function: ir.Function
    scattered: list[ir.Store]  # updates in place, at an index from data
    in_place: set[ir.Access]  # to arrays that are read at one index and written at another

    def warnings(self, sizes: Mapping[str, Any]) -> dict[ir.Position | None, str]:
        found = {
            each.position: f"`{each.buffer.name}` is updated at an index that comes from data. If "
            "two work-items get the same index, updates are lost. Use ht.atomic_add or another "
            "atomic, or check with ht.debug()."
            for each in self.scattered
        }
        for load, reader, writer in islice(self._overtaken(sizes), 1):
            name = load.buffer.name
            found[load.position] = (
                f"work-item {_text(reader)} reads an element of `{name}` that work-item "
                f"{_text(writer)} writes, so the result depends on their timing. Write to a second "
                f"array, or pass `{name}` twice: once to read and once to write."
            )
        return {position: text for position, text in found.items() if position}

    def _overtaken(self, sizes: Mapping[str, Any]) -> Iterator[tuple[ir.Load, _Ids, _Ids]]:
        """Simulate the first few work-items, and those whose ids are the indices that they read."""
        axes = self.function.axes
        shape = [sizes[axis.size.key] for axis in axes]
        items = [*islice(product(*(range(min(each, 3)) for each in shape)), _MOST_ITEMS - 8)]
        touches: dict[object, list[tuple[ir.Access, _Ids]]] = {}
        for ids in islice(items, _MOST_ITEMS if self.in_place else 0):
            ran = Simulation(self.function, self.in_place, sizes, dict(zip(axes, ids, strict=True)))
            for access, indices in ran.updated.items():
                element = tuple(int(each.value) for each in indices)
                touches.setdefault((access.buffer, element), []).append((access, ids))
                is_item = all(map(range.__contains__, map(range, shape), element))
                if is_item and len(element) == len(shape) and element not in items:
                    items.append(element)
        for (load, reader), (store, writer) in (
            pair for each in touches.values() for pair in product(each, each)
        ):
            if isinstance(load, ir.Load) and isinstance(store, ir.Store) and reader != writer:
                yield load, reader, writer


def suspicions_of(function: ir.Function, accesses: Callable[[], Accesses]) -> Suspicions | None:
    """Return None if no launch of the kernel could get a warning."""
    if not (updated := _read_and_written(function.body)):
        return None
    shared = [each for each in accesses().all if each.buffer in updated]
    loaded, chosen = _from_data(function.body), set(_for_chosen_items(function))
    apart = {each.statement for each in shared if each.separates_neighbours} | chosen
    scattered = [
        each
        for each in updates_in(function)
        if each.buffer in updated and each not in apart and not loaded.isdisjoint(each.indices)
    ]
    moved = {
        buffer
        for buffer in (() if contains(function.body, ir.Barrier, ir.Collective) else updated)
        if len({each.indices for each in shared if each.buffer is buffer}) > 1
    }
    in_place = {each.statement for each in shared if each.buffer in moved}
    return Suspicions(function, scattered, in_place) if scattered or in_place else None


def _read_and_written(body: ir.Body) -> set[ir.Buffer]:
    return {
        buffer
        for buffer, accesses in accesses_by_buffer(body).items()
        if buffer.space != "private" and {ir.Load, ir.Store} <= set(map(type, accesses))
    }


def _from_data(body: ir.Body) -> set[ir.Atom]:
    """The values that are computed from an argument's elements."""
    found: set[ir.Atom] = set()
    for each in walk(body):
        is_loaded = isinstance(each, ir.Load) and each.buffer.space == "global"
        is_derived = isinstance(each, ir.Assign | ir.Index) and not found.isdisjoint(operands(each))
        if (is_loaded or is_derived) and (result := target(each)):
            found.add(result)
    return found


def _for_chosen_items(function: ir.Function) -> Iterator[ir.Statement]:
    """The statements under a test such as `if i == 0`, which may leave them to one work-item."""
    ids = {each for axis in function.axes for each in (axis.id, axis.local)}
    tests: set[ir.Atom] = set()
    for each in walk(function.body):
        if isinstance(each, ir.Assign) and each.operation == "equal":
            if not ids.isdisjoint(each.operands):
                tests.add(each.target)
        elif isinstance(each, ir.If) and each.condition in tests:
            yield from walk(bodies(each)[0])


def _text(ids: _Ids) -> str:
    return str(ids if len(ids) > 1 else ids[0])
