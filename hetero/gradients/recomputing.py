"""Goes back through a tape that has kept only its first arrays, by running its steps again.

The steps are cut into *stretches*, each short enough that what its adjoints need fits in half of
the memory. The other half holds checkpoints: copies of the arrays as they were where a stretch
begins. They are placed by Griewank's binomial rule, which repeats the fewest steps.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import count

from hetero.gradients.history import History, copy_of
from hetero.gradients.steps import TapeSlot, TapeStep
from hetero.gradients.sweep import GradientSweep
from hetero.language.errors import Error
from hetero.runtime.memory.storage import Storage
from hetero.runtime.support import display

_MOST_REPEATS = 100  # of any one step

State = Mapping[TapeSlot, Storage]  # the allocations that the steps so far have written


class Recomputation:
    """`given` has what each allocation from outside held at first. `room` counts bytes."""

    def __init__(self, steps: Sequence[TapeStep], given: State, room: int) -> None:
        self._steps, self._given = steps, given
        self._last_uses = {e.leaves[k].slot: n for n, e in enumerate(steps) for k in e.work.arrays}
        state = max(self._largest_state(), 1)
        self._checkpoints = room // 2 // state or int(room >= state)
        self._starts = self._stretches(room - self._checkpoints * state)
        if _repeats(len(self._starts) - 1, self._checkpoints) > _MOST_REPEATS:
            raise Error(
                f"the tape's memory= is too small: each of its {len(steps):,} steps would have to "
                f"run over {_MOST_REPEATS} times. One checkpoint takes {display.size(state)}. "
                "Give it room for ten or more."
            )

    def _largest_state(self) -> int:
        live: set[TapeSlot] = set()
        nbytes = most = 0
        for number, step in enumerate(self._steps):
            for slot in {each.touched.slot for each in step.writes.values()} - live:
                live.add(slot)
                nbytes += slot.nbytes
            for slot in self._ending_at(number) & live:
                live.remove(slot)
                nbytes -= slot.nbytes
            most = max(most, nbytes)
        return most

    def _ending_at(self, number: int) -> set[TapeSlot]:
        step = self._steps[number]
        slots = (step.leaves[leaf].slot for leaf in step.work.arrays)
        return {each for each in slots if self._last_uses[each] == number}

    def _stretches(self, room: int) -> list[int]:
        """Where each stretch starts, and then where the last one stops."""
        starts, total = [0], 0
        for number, step in enumerate(self._steps):
            if step.cost and total and total + step.cost > room:
                starts.append(number)
                total = 0
            total += step.cost
        return [*starts, len(self._steps)]

    def run(self, sweep: GradientSweep) -> None:
        starts = self._starts
        checkpoints: list[tuple[int, State]] = [(0, {})]
        for last in reversed(range(len(starts) - 1)):
            while checkpoints[-1][0] > last:
                checkpoints.pop()
            reached, state = checkpoints[-1]
            while reached < last:
                free = self._checkpoints + 1 - len(checkpoints)
                goal = reached + _first_advance(last + 1 - reached, free)
                reached, state = goal, self._advance(state, starts[reached], starts[goal])
                if reached < last:
                    checkpoints.append((reached, state))
            self._advance(state, starts[last], starts[last + 1], History())
            del state
            sweep.run(self._steps, starts[last], starts[last + 1])
            for step in self._steps[starts[last] : starts[last + 1]]:
                step.saved = {}

    def _advance(
        self, before: State, start: int, stop: int, history: History | None = None
    ) -> State:
        """Run some steps, and return the state after them. `before` is left as it is."""
        state, own = dict(before), set[TapeSlot]()
        for number in range(start, stop):
            step = self._steps[number]
            leaves = list(step.leaves)
            for leaf in step.work.arrays:
                slot = leaves[leaf].slot
                if slot not in state and slot not in self._given:
                    state[slot] = slot.allocate()
                    own.add(slot)
            for (slot, _, _), _ in step.writes.values():
                if slot not in own:
                    state[slot] = copy_of(state.get(slot) or self._given[slot])
                    own.add(slot)
                    if history:
                        history.close(slot)
            for leaf in step.work.arrays:
                slot = leaves[leaf].slot
                leaves[leaf] = leaves[leaf].within(state.get(slot) or self._given[slot])
            if history:
                step.saved = history.before_step(step, leaves)
            step.work.repeat(leaves)
            for slot in self._ending_at(number):
                state.pop(slot, None)
        return state


def _reach(checkpoints: int, repeats: int) -> int:
    """The most stretches that can be reversed if none is passed through over `repeats` times."""
    return math.comb(checkpoints + 1 + repeats, repeats)


def _repeats(stretches: int, checkpoints: int) -> int:
    return next(each for each in count() if _reach(checkpoints, each) >= stretches)


def _first_advance(stretches: int, checkpoints: int) -> int:
    """How many of some stretches to run before the next checkpoint, or before the last stretch."""
    if not checkpoints:
        return stretches - 1
    return max(stretches - _reach(checkpoints - 1, _repeats(stretches, checkpoints)), 1)
