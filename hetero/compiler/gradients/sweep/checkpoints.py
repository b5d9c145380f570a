"""Gives a reversed loop the values that each of its rounds began with, in bounded memory.

Write a round's number in base 16, say. The state at round 0x300 is kept in the slot for its last
digit that is not zero: digit 3 of level 2. Going backwards, rounds 0x31F to 0x311 are found on
level 0. Round 0x30F is then computed again from 0x300, which refills level 0 on the way. So a loop
of n rounds is run at most log16(n) times, and nothing is ever divided to undo a round.
"""

from collections.abc import Callable, Iterable, Sequence

from hetero.compiler.gradients.form.functional import Arm, Atoms, FunctionalBuilder
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import stored_as
from hetero.rounding import divided_up

_COUNTED_BITS = 36
_DIGIT_BITS = (6, 4, 3, 2, 1)  # the first whose slots fit is used
_USUAL_BYTES = 2**12
_TOO_LONG = f"a gradient cannot go through more than 2**{_COUNTED_BITS} rounds of this loop"

# Takes a round's number and the state at its start. It emits the round, and gives the next state.
Advance = Callable[[ir.Atom, Atoms], Iterable[ir.Atom]]


class Checkpoints:
    """The private arrays of one loop. Creating it emits the code that goes before the loop."""

    def __init__(
        self, builder: FunctionalBuilder, rounds: ir.Atom, inits: Sequence[ir.Atom]
    ) -> None:
        self._builder, self._rounds = builder, rounds
        self._types = [each.type for each in inits]
        is_known = isinstance(rounds, ir.Constant)
        most = int(rounds.value) if isinstance(rounds, ir.Constant) else 2**_COUNTED_BITS
        self._counted = max(most - 1, 1).bit_length()
        room = _USUAL_BYTES // sum(each.bits // 8 for each in self._types)
        self._bits = next((each for each in _DIGIT_BITS if self._slots(each) <= room), 1)
        length = max(min(self._slots(self._bits), most), 1) if most <= 2**self._bits else None
        self._buffers = [
            ir.scratch(
                "checkpoints", stored_as(each), (length or self._slots(self._bits),), "private"
            )
            for each in self._types
        ]
        if not is_known:
            failure = ir.Failure(OverflowError, _TOO_LONG, builder.position)
            is_long = builder.emit("less", integer(most), rounds)
            builder.only_if(is_long, lambda: builder.add(ir.Fail(failure, rounds, rounds)))
        self._save(integer(0), inits)

    def _slots(self, bits: int) -> int:
        return 1 + divided_up(self._counted, bits) * ((1 << bits) - 1)

    def state_at(self, number: ir.Atom, advance: Advance) -> Atoms:
        """Emit the state at the start of a round. Rounds must be asked for from last to first."""
        builder = self._builder
        following = builder.emit("add", number, 1, cannot_wrap=True)
        unit = builder.emit("left_shift", integer(1), self._level_of(following)[0])
        is_last = builder.emit("equal", following, self._rounds)
        known = builder.emit("select", is_last, 0, builder.emit("subtract", following, unit))

        def one_round(counter: ir.Atom, state: Atoms) -> list[ir.Atom]:
            after = list(advance(counter, state))
            self._save(self._slot_of(builder.emit("add", counter, 1, cannot_wrap=True)), after)
            return after

        slot = self._slot_of(known)
        saved = [builder.fetch(each, slot) for each in self._buffers]
        return builder.repeat(known, number, [*map(builder.convert, saved, self._types)], one_round)

    def _save(self, slot: ir.Atom, state: Iterable[ir.Atom]) -> None:
        for buffer, value in zip(self._buffers, state, strict=True):
            self._builder.add(ir.Store(buffer, (slot,), self._builder.convert(value, buffer.type)))

    def _slot_of(self, number: ir.Atom) -> ir.Atom:
        return self._level_of(number)[1]

    def _level_of(self, number: ir.Atom) -> Atoms:
        """The place of a number's last digit that is not zero, in bits, and the number's slot."""
        builder, highest = self._builder, 2**self._bits - 1
        last = builder.emit("bitwise_and", number, highest)

        def higher() -> Atoms:
            found: Atoms = (integer(0), integer(0))
            for level in range(divided_up(self._counted, self._bits) - 1, 0, -1):
                shift = integer(level * self._bits)
                digit = builder.emit("right_shift", number, shift)
                digit = builder.emit("bitwise_and", digit, highest)
                own = (shift, builder.emit("add", digit, level * highest))
                found = builder.join(builder.emit("equal", digit, 0), Arm((), found), Arm((), own))
            return found

        is_round = builder.emit("equal", last, 0)
        return builder.join(is_round, builder.arm(higher), Arm((), (integer(0), last)))
