"""Writes copies of a shared loop's round, for the threads that feed the chain and for the chain."""

from collections.abc import Callable, Sequence

from hetero.compiler.analysis.loops.sharing import LoopSplit
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains
from hetero.compiler.passes.grid.covering import Covering, Names
from hetero.compiler.passes.loops.jam import jammed_with_names


def write_shares(builder: Covering, split: LoopSplit, copies: Sequence[Names]) -> None:
    """Do all that needs no ordered variable: the chain's inputs, reductions, and early effects.

    `copies` has the counter of each round, and gets the inputs.
    """
    on_chain = split.round.dependents(split.round.before[each] for each in split.reduced)
    steps = [each for each in split.shared_steps() if not each.has_effect]
    free = [step for step in steps if on_chain.isdisjoint(step.results)]
    if contains(body := tuple(each for step in free for each in step.body), ir.For):
        builder.draft += jammed_with_names(body, copies)
    else:
        builder.together(free, copies)
    updates = [step for step in steps if not on_chain.isdisjoint(step.results)]
    # A part's sum may wrap where the whole sum would not.
    updates = [step.wrapping() for step in updates]
    _in_turn(
        builder, split, split.reduced, lambda names: builder.together(updates, [names]), copies
    )
    builder.together([] if split.is_late else split.effects, copies)


def write_chain(builder: Covering, split: LoopSplit, copies: Sequence[Names]) -> None:
    """Update the ordered variables. `copies` has each round's inputs, and gets its outputs."""
    _in_turn(builder, split, split.ordered, lambda e: builder.together(split.chain, [e]), copies)


def write_late_effects(builder: Covering, split: LoopSplit, copies: Sequence[Names]) -> None:
    """Do the effects that waited for the chain. `copies` has each round's counter and outputs."""
    builder.together(split.with_sources(split.effects, split.outputs), copies)


def _in_turn(
    builder: Covering,
    split: LoopSplit,
    variables: list[ir.Variable],
    write: Callable[[Names], None],
    copies: Sequence[Names],
) -> None:
    round, values = split.round, list(map(builder.read, variables))
    for names in copies:
        names.update(zip(map(round.before.get, variables), values, strict=True))
        write(names)
        values = [names.get(round.after[each], round.after[each]) for each in variables]
    builder.assign_all(variables, values)
