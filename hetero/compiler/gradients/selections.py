"""Gives a loop that picks one value, such as a maximum, the derivative of the winning round.

The loop also carries the number of that round, and its adjoint repeats that round alone. Otherwise
it would need the best value so far in every round, in reverse.
"""

from collections.abc import Collection
from dataclasses import replace

from hetero.compiler.gradients.form.functional import (
    Arm,
    FoldLoop,
    FunctionalBuilder,
    Names,
    alike,
    copied,
    pruned,
    read_in,
    rewritten,
    used_in,
    written_in,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains, definitions


def with_winners(body: ir.Body) -> ir.Body:
    written = written_in(body)

    def change(statement: ir.Statement) -> ir.Body:
        if not isinstance(statement, FoldLoop) or statement.stop is None:
            return (statement,)
        after: ir.Body = ()
        for place in range(len(statement.params)):
            statement, more = _with_winner(statement, place, written)
            after += more
        return (statement, *after)

    return rewritten(body, change)


def _with_winner(
    loop: FoldLoop, place: int, written: Collection[ir.Buffer]
) -> tuple[FoldLoop, ir.Body]:
    """Return the loop and the statements to follow it. It is unchanged if it picks nothing here."""
    best, choice = loop.params[place], definitions(loop.body).get(loop.results[place])
    if not (best.type.is_float and choice and choice.operation == "select"):
        return loop, ()
    condition, *sides = choice.operands
    if sides.count(best) != 1:
        return loop, ()
    candidate = sides[1 - sides.index(best)]
    one_round = pruned(loop.body, lambda _: False, [candidate])
    is_chained = not used_in(one_round, [candidate]).isdisjoint(loop.params)
    if (
        is_chained
        or not read_in(one_round).isdisjoint(written)
        or contains(one_round, ir.Collective)
    ):
        return loop, ()

    nobody = loop.stop  # no round has that number
    assert nobody is not None
    builder, (winner, won, picked) = FunctionalBuilder(), alike([loop.counter] * 2 + [best])
    builder.position = loop.position
    rounds = [winner if each is best else loop.counter for each in sides]
    noting, newest = builder.arm(lambda: [builder.emit("select", condition, *rounds)])

    def repeat_winner() -> list[ir.Atom]:
        names: Names = {loop.counter: won}
        again = Arm(copied(one_round, names), (names.get(candidate, candidate),))
        has_won = builder.emit("not_equal", won, nobody)
        (like,) = builder.join(has_won, again, Arm((), (loop.inits[place],)))
        builder.add(ir.Assign(loop.outputs[place], "differentiate_as", (picked, like)))
        return []

    outputs = (*loop.outputs[:place], picked, *loop.outputs[place + 1 :], won)
    changed = replace(loop, outputs=outputs, inits=(*loop.inits, nobody), body=loop.body + noting)
    changed = replace(changed, params=(*loop.params, winner), results=loop.results + newest)
    return changed, builder.arm(repeat_winner).body
