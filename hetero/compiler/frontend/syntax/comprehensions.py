"""Translates generators, `yield`, and the comprehensions that collect items."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from hetero.compiler.frontend.core import identities, joins, scopes
from hetero.compiler.frontend.core.context import Context, Frame
from hetero.compiler.frontend.core.values import (
    NONE,
    Diagnostic,
    Iteration,
    PushIterator,
    Rounds,
    Tuple,
    Value,
)
from hetero.compiler.frontend.syntax import expressions, rounds
from hetero.compiler.frontend.syntax.iteration import items_of, iterate
from hetero.compiler.ir import nodes as ir

Comprehension = ast.GeneratorExp | ast.ListComp | ast.SetComp


class _Generator:
    """Its code is translated where its items are used, but with the names of where it was made."""

    def __init__(self, context: Context, node: Comprehension) -> None:
        self._context, self._node, outer = context, node, context.frame
        targets = scopes.assigned_names(each.target for each in node.generators)
        scope = scopes.new_scope(context, targets, outer.scope)
        self._frame = Frame(
            outer.function, outer.lines, scope, outer.site, is_numbas=outer.is_numbas
        )
        self._assigned = tuple(filter(None, map(outer.scope.key, scopes.assigned_names([node]))))

    def value(self) -> Iteration | PushIterator:
        context, (first, *others) = self._context, self._node.generators
        source = iterate(context, context.evaluate(first.iter))
        if others or first.ifs or self._assigned or isinstance(source, PushIterator):
            return PushIterator(partial(self._loop, 0, source), context.origin())

        def item(index: ir.Atom) -> Value:
            given = source.item(index)
            with self._inside():
                context.bind(first.target, given)
                result = self._item()
            context.variables = scopes.without_locals(context, self._frame.scope, result)
            return result

        return Iteration(source.length, item, source.unrolled, origin=context.origin())

    @contextmanager
    def _inside(self) -> Iterator[None]:
        position = self._context.position
        self._context.frames.append(self._frame)
        yield
        self._context.frames.pop()
        self._context.position = position

    def _item(self) -> Value:
        return self._context.evaluate(self._node.elt)

    def _loop(self, number: int, source: Iteration | PushIterator, consumer: Rounds) -> None:
        """Emit the loop of one `for` clause."""
        context, clause = self._context, self._node.generators[number]

        def body(item: Value) -> None:
            with self._inside():
                context.bind(clause.target, item)
            self._filtered(number, clause.ifs, consumer)

        plan = Rounds(body, (*consumer.assigned, *self._assigned), consumer.must_unroll)
        rounds.repeat(context, source, plan, getattr(clause.target, "id", "index"))

    def _filtered(self, number: int, tests: list[ast.expr], consumer: Rounds) -> None:
        context, later = self._context, self._node.generators[number + 1 :]
        if not tests:
            with self._inside():
                value = context.evaluate(later[0].iter) if later else self._item()
            if later:
                self._loop(number + 1, iterate(context, value), consumer)
            else:
                consumer.body(value)
            return
        with self._inside():
            truth = expressions.test(context, tests[0])
            if consumer.must_unroll and isinstance(truth, ir.Variable):
                raise Diagnostic(
                    "a list's length has to be known while compiling, so this test cannot depend "
                    "on data. Leave out the brackets, and feed it to sum(), min(), max() or a loop."
                )
        joins.branch(
            context, truth, partial(self._filtered, number, tests[1:], consumer), lambda: None
        )


def _generator(context: Context, node: Comprehension) -> Value:
    return _Generator(context, node).value()


def _list(context: Context, node: ast.ListComp) -> Value:
    return identities.new_list(context, items_of(context, _generator(context, node)))


def _yield(context: Context, node: ast.Yield | ast.YieldFrom) -> Value:
    """Translate the body of the loop that takes this item, in the frame of that loop."""
    frame = context.frame
    if not (consumer := frame.consumer):
        raise Diagnostic("a kernel yields nothing. Store the result, or append it to a ht.List.")

    def hand_over(item: Value) -> None:
        context.frames.pop()
        context.frame.settling += frame.settling
        consumer.body(item)
        context.frame.settling -= frame.settling
        context.frames.append(frame)

    value = context.evaluate(node.value) if node.value else NONE
    if isinstance(node, ast.YieldFrom):
        rounds.repeat(context, iterate(context, value), consumer._replace(body=hand_over))
    else:
        hand_over(value)
    return NONE


COMPREHENSIONS: dict[type, Callable[[Context, Any], Value]] = {
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.GeneratorExp: _generator,
    ast.ListComp: _list,
    ast.SetComp: lambda context, node: Tuple(
        tuple(items_of(context, _generator(context, node))), kind=set
    ),
}
