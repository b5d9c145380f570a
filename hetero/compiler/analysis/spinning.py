"""Finds loops that may spin until another work-item has done something, as on a lock."""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies, operands
from hetero.compiler.ir.walk import escaping_labels, target, walk


def may_wait_for_others(body: ir.Body) -> bool:
    """Return whether the result of an atomic may decide when a `while` loop ends."""
    return any(_may_spin(each) for each in walk(body) if isinstance(each, ir.Loop))


def _may_spin(loop: ir.Loop) -> bool:
    affected: set[object] = {each.target for each in walk(loop.body) if isinstance(each, ir.Atomic)}
    affected.discard(None)
    count = 0
    while len(affected) > count:
        count = len(affected)
        _spread(loop.body, affected, is_decided=False)
    return bool(affected) and not affected.isdisjoint(escaping_labels(loop.body))


def _spread(body: ir.Body, affected: set[object], *, is_decided: bool) -> None:
    """Add to `affected` the variables, arrays and labels that depend on those already in it.

    `is_decided` says that one of them decides whether `body` runs at all.
    """
    for statement in body:
        sources = [*operands(statement), getattr(statement, "buffer", None)]
        depends = is_decided or not affected.isdisjoint(sources)
        if depends:
            stored = statement.buffer if isinstance(statement, ir.Store) else None
            label = statement.label if isinstance(statement, ir.Exit) else None
            affected.update(filter(None, (target(statement), stored, label)))
        for inner in bodies(statement):
            _spread(inner, affected, is_decided=depends)
        if bodies(statement) and not affected.isdisjoint(escaping_labels([statement])):
            is_decided = True  # an exit may skip all that follows
