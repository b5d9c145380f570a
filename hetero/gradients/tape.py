"""`ht.tape` and its gradients."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from hetero.arrays import creation, transfers
from hetero.arrays.array import Array
from hetero.gradients.recomputing import Recomputation
from hetero.gradients.recorder import TapeRecorder
from hetero.gradients.recording import TapeRecording
from hetero.gradients.steps import SlotPlace, TapeSlot
from hetero.gradients.sweep import GradientSweep, gradient_in, is_inexact
from hetero.language.errors import Error
from hetero.runtime.arguments.overlaps import overlaps_itself
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import scope
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.memory.storage import Region, region_of
from hetero.runtime.support import display
from hetero.runtime.support.sizes import memory_limit

_UNUSED = "it has recorded nothing. Write `with ht.tape() as tape:`."


class Tape:
    """The work of a `with ht.tape() as tape:` block, of which it can give gradients."""

    def __init__(self, memory: int | str | None = None) -> None:
        self._recording = TapeRecording(memory_limit(memory))
        self._problem: str | None = _UNUSED

    def __enter__(self) -> "Tape":
        if self._problem is not _UNUSED:
            raise Error("a tape records once. Make another with ht.tape().")
        if scope.tape:
            raise Error("one ht.tape cannot be inside another. There are no second derivatives.")
        refuse_in_capture("a tape", "Capture the graph first, and run it inside the tape.")
        if scope.interceptor:
            raise Error("a tape cannot be inside ht.spread, whose work has no gradient.")
        deferred.finish(scope.pending)
        self._problem = "it is still recording. Call this after the `with` block."
        scope.enter_watched(
            tape=TapeRecorder(self._recording), pending=deferred.Taped(self._recording.lose)
        )
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._problem = "its block ended in an exception. Record it again."
        try:
            deferred.finish(scope.pending)
        finally:
            scope.leave()
            self._recording.close()
        if kind is None:
            failure = self._recording.failure
            self._problem = f"{failure}. Record it again." if failure else None

    @overload
    def gradient(self, output: Array, inputs: Array, seed: Any = None) -> Array: ...
    @overload
    def gradient(self, output: Array, inputs: Sequence[Array], seed: Any = None) -> list[Array]: ...
    def gradient(self, output: Array, inputs: Any, seed: Any = None) -> Any:
        """The gradient of `(output * seed).sum()` by an array, or by each in a list.

        `output` counts as the block left it, and the inputs as they were when it began. `seed` may
        be left out if the output is a single number.
        """
        found = gradients(self, [output], [self._seed(output, seed)], _listed(inputs))
        return found if isinstance(inputs, list | tuple) else found[0]

    def source(self, output: Array, inputs: Any, *, backend: str | None = None) -> str:
        """The generated code of the adjoint kernels that this gradient needs. They are also run."""
        seed, regions = self._seed(output, 1), [region_of(each) for each in _listed(inputs)]
        sweep = self._sweep_for(regions)
        sweep.shown, sweep.backend = {}, backend
        self._go_back(sweep, [output], [seed], regions)
        return "\n\n".join(sweep.shown)

    def __repr__(self) -> str:
        return f"<hetero tape of {len(self._recording.steps)} steps>"

    def __reduce__(self) -> str:
        raise TypeError("a tape cannot be copied or pickled. Record it again.")

    def _check_ready(self) -> None:
        if self._problem:
            raise Error(f"this tape has no gradients, because {self._problem}")
        if scope.tape:
            raise Error(
                "a gradient cannot be taken inside a tape. There are no second derivatives."
            )
        refuse_in_capture("a gradient", "Take it outside the capture.")

    def _seed(self, output: object, seed: Any) -> Array:
        self._check_ready()
        if not isinstance(output, Array):
            raise TypeError(
                f"output is {display.kind_of(output)}, but it must be a ht.Array that the tape's "
                "block has computed. Outside the block, a[0] is a constant: pass a[:1]."
            )
        if output.dtype.kind == "c" or not is_inexact(output.dtype):
            cure = (
                "Pass its .real or a field, or"
                if output.dtype.kind in "cV"
                else "Integers have none, so"
            )
            raise TypeError(
                f"output is {output.dtype}, which has no gradient. {cure} compute a real loss."
            )
        if seed is None and output.size != 1:
            raise ValueError(
                f"output has shape {output.shape}, so its gradient needs a seed of that shape. Or "
                "sum it inside the tape's block."
            )
        given = np.shape(seed)
        pairs = zip(reversed(given), reversed(output.shape), strict=False)
        if len(given) > output.ndim or any(length not in (1, full) for length, full in pairs):
            raise ValueError(f"seed has shape {given}, but output has shape {output.shape}.")
        if isinstance(seed, Array) and (seed.shape, seed.device) == (output.shape, output.device):
            return seed
        wide = output.dtype if output.itemsize > 2 else np.float32
        return creation.full(output.shape, 1 if seed is None else seed, wide, output.device)

    def _sweep_for(self, inputs: Sequence[Region]) -> GradientSweep:
        self._check_ready()
        slots = [
            self._recording.slots_of(each.storage) or [self._recording.track(each.storage)]
            for each in inputs
        ]
        for region, (slot, *_) in zip(inputs, slots, strict=True):
            _check_input(region, slot)
        return GradientSweep(self._recording.steps, (each[0] for each in slots))

    def _go_back(
        self,
        sweep: GradientSweep,
        outputs: Sequence[Array],
        seeds: Sequence[Array],
        inputs: Sequence[Region],
    ) -> list[Array]:
        recording = self._recording
        scope.enter(None)  # the arrays say where the work runs
        try:
            for output, seed in zip(outputs, seeds, strict=True):
                self._sow(sweep, region_of(output), region_of(seed))
            if sweep.shadows and recording.history.only_counts:
                room = (recording.memory or 0) - recording.given_bytes
                Recomputation(recording.steps, recording.given, room).run(sweep)
            elif sweep.shadows:
                sweep.run(recording.steps, 0, len(recording.steps))
            slots = [recording.slots_of(each.storage)[0] for each in inputs]
            return [
                _result(sweep, e, slot, slots.count(slot))
                for e, slot in zip(inputs, slots, strict=True)
            ]
        finally:
            scope.leave()

    def _sow(self, sweep: GradientSweep, output: Region, seed: Region) -> None:
        if not (slots := self._recording.slots_of(output.storage)):
            raise Error(
                "the tape's block has neither computed nor used this output. Compute it inside the "
                "block, up to and including the last sum."
            )
        if sweep.is_varied(slots[-1]):
            sweep.sow(SlotPlace(slots[-1], output.form, output.offset), seed)


def tape(memory: int | str | None = None) -> Tape:
    """`with ht.tape() as tape:` runs this thread's work on arrays as usual, and records it.

    `tape.gradient(output, inputs)` then gives gradients. `memory` bounds what the tape saves, in
    bytes or as text such as "2GB". It then keeps checkpoints, and runs steps again.
    """
    return Tape(memory)


def gradients(
    tape: Tape, outputs: Sequence[Array], seeds: Sequence[Array], inputs: Sequence[Array]
) -> list[Array]:
    """Like `tape.gradient`, for the sum over several outputs. Each seed has its output's shape."""
    regions = [region_of(each) for each in inputs]
    return tape._go_back(tape._sweep_for(regions), outputs, seeds, regions)


def _listed(inputs: Any) -> list[Array]:
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for each in given:
        if not isinstance(each, Array):
            raise TypeError(
                f"an input is {display.kind_of(each)}, but only a ht.Array has a gradient. Make "
                "one before the tape, with ht.array(...); for a single number, a 0-d one."
            )
    return given


def _check_input(region: Region, slot: TapeSlot) -> None:
    if not any(
        is_inexact(each.dtype) for each in (region.fields if region.dtype.names else [region])
    ):
        raise TypeError(f"an input is {region.dtype}, and integers have no gradient. Use floats.")
    if slot.is_new:
        raise Error(
            "an input was made inside the tape's block, but inputs count as they were when it "
            "began. Make it before the `with`."
        )
    if overlaps_itself(region):
        raise ValueError(
            "an input's elements overlap each other, as those of a broadcast array do. Ask for the "
            "gradient by the array behind it."
        )


def _result(sweep: GradientSweep, region: Region, slot: TapeSlot, sharers: int) -> Array:
    """The gradient by an input. It is a view of the shadow, if nothing else needs that."""
    sweep.clear(slot)
    place, shadow = SlotPlace(slot, region.form, region.offset), sweep.shadows.get(slot)
    if shadow is None:
        zeros = transfers.allocate(region.device, region.shape, region.dtype, region.layout)
        transfers.assign(zeros, 0)
        return Array(zeros)
    found = place.within(shadow.storage) if region.dtype.names else gradient_in(shadow, place)
    is_spare = sharers == 1 and place.is_whole and not shadow.is_seed
    if is_spare and found.dtype == region.dtype and found.is_dense:
        return Array(found)
    return Array(transfers.copied(found, region.dtype, region.device))
