"""Queues a planned launch again for another box of the same extent, as the tiles of a job need.

Unlike a stub, this orders nothing and waits for nothing. The caller owns the memory.
"""

from operator import itemgetter
from typing import Any

from hetero.compiler.ir import nodes as ir
from hetero.compiler.signature import input_key
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.device.reports import PendingError
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.launch.facts import KernelFacts
from hetero.runtime.launch.plan import LaunchPlan
from hetero.runtime.launch.submit import load, runs_of
from hetero.runtime.memory.storage import Region, address_of

_FUNCTIONS: dict[str, Any] = {"__builtins__": {"min": min, "max": max}}


def inputs_of(leaf: int, array: Any) -> dict[str, Any]:
    """The inputs that say where an array is."""
    if isinstance(array, Region):
        return {input_key("data", leaf): array.handle, input_key("offset", leaf): array.first}
    return {input_key("data", leaf): address_of(array)}


class MovableLaunch:
    """The box's origin, the numbers and the arrays' addresses may change, but not their forms."""

    def __init__(self, plan: LaunchPlan, device: Device) -> None:
        launch, self._program = plan.launch, plan.program
        self._inputs = dict(plan.sizes)
        for leaf in launch.specialisation.used:
            self._inputs |= inputs_of(leaf, launch.arguments.arrays[leaf])
        keys = [each.key for each in plan.program.inputs]
        calls = runs_of(plan, load(plan, device), dict.fromkeys(keys))
        is_special = plan.pieces or plan.variant.lifted or plan.program.prints
        self.is_possible = bool(keys) and len(calls) == len(plan.program.stages) and not is_special
        self._works = [(each.executable, each.workload) for each in calls]
        self._facts = KernelFacts(launch, device)
        self._values = itemgetter(*keys, ir.STAGE.key)
        # As in a stub, the program needs its conditions, and each faster variant must miss one.
        tests = [f"{each} >= 0" for each in plan.program.conditions]
        for faster in launch.specialisation.variants:
            if faster is launch.variant:
                break
            tests.append(" or ".join(f"{each} < 0" for each in faster.conditions))
        text = " and ".join(f"({each})" for each in tests) or "True"
        self._test = compile(text, "<hetero conditions>", "eval")

    def inputs_with(self, changes: dict[str, Any]) -> dict[str, Any] | None:
        """The inputs for `queue`, or None if the program does not suit them."""
        inputs = self._inputs | changes
        return inputs if eval(self._test, _FUNCTIONS, inputs) else None

    def queue(self, stream: StreamState, inputs: dict[str, Any]) -> None:
        """A failed check is raised when the calling thread next waits for the stream."""
        program, pending_error, profiler = self._program, None, scope.profiler
        if program.failures or len(program.stages) > 1:
            record = stream.own.error_log.queued
            pending_error = PendingError(program, inputs) if program.failures else None
            inputs |= record.inputs(program, pending_error)
        for stage, work in enumerate(self._works):
            inputs[ir.STAGE.key] = stage
            if profiler:
                run = profiler.kept(stream, work, self._facts, int(not stage), int(not stage))
            else:
                run = stream.bound.get(work) or stream.bind(work)
            run(*self._values(inputs)[:-1])
        if pending_error:
            record.pending_errors.add(pending_error)
