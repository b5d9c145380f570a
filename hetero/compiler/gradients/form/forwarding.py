"""Gives a load the value that the work-item has just stored there, so that it needs no log."""

from hetero.compiler.gradients.form.functional import FoldLoop, written_in
from hetero.compiler.gradients.form.indices import IndexReader, are_apart
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains, with_bodies

Known = dict[ir.Buffer, dict[tuple[ir.Atom, ...], ir.Atom]]

_MOST_KNOWN = 128  # elements of one array


def with_forwarded_stores(body: ir.Body) -> ir.Body:
    reader = IndexReader(body, ())

    def run(statements: ir.Body, outer: Known) -> ir.Body:
        known, result = dict(outer), []
        for statement in statements:
            if isinstance(statement, ir.Load):
                if value := known.get(statement.buffer, {}).get(statement.indices):
                    where = statement.position
                    statement = ir.Assign(statement.target, "copy", (value,), position=where)
            elif isinstance(statement, ir.Store):
                known[statement.buffer] = _after(statement, known.get(statement.buffer, {}), reader)
            elif statement.body_fields or isinstance(statement, ir.Atomic | ir.Barrier):
                after = _surviving(known, statement)
                inner = after if isinstance(statement, FoldLoop) else known
                statement, known = with_bodies(statement, lambda e: run(e, inner)), after  # noqa: B023
            result.append(statement)
        return tuple(result)

    return run(body, {})


def _after(
    store: ir.Store, before: dict[tuple[ir.Atom, ...], ir.Atom], reader: IndexReader
) -> dict[tuple[ir.Atom, ...], ir.Atom]:
    recent = list(before.items())[-_MOST_KNOWN:]
    kept = {e: value for e, value in recent if are_apart(e, store.indices, reader)}
    return kept | {store.indices: store.value}


def _surviving(known: Known, statement: ir.Statement) -> Known:
    """After a barrier, another work-item may have written anything but a private array."""
    written, has_barrier = written_in((statement,)), contains([statement], ir.Barrier)
    return {
        buffer: values
        for buffer, values in known.items()
        if buffer not in written and (buffer.space == "private" or not has_barrier)
    }


def without_dead_stores(body: ir.Body) -> ir.Body:
    """Drop each store that a later one in the same body overwrites before any load can see it."""
    doomed: dict[ir.Buffer, set[tuple[ir.Atom, ...]]] = {}
    reader, kept = IndexReader(tuple(each for each in body if not each.body_fields), ()), []
    for statement in reversed(body):
        if isinstance(statement, ir.Store):
            if statement.indices in (places := doomed.setdefault(statement.buffer, set())):
                continue
            places.add(statement.indices)
        elif isinstance(statement, ir.Access):
            places = doomed.get(statement.buffer, set())
            places -= {each for each in places if not are_apart(each, statement.indices, reader)}
        elif statement.body_fields or isinstance(statement, ir.Barrier):
            statement, doomed = with_bodies(statement, without_dead_stores), {}
        kept.append(statement)
    return tuple(reversed(kept))
