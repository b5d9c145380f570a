"""Runs a launch on a device."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from hetero.backends.interface import Executable, KernelCall, Workload
from hetero.compiler.ir import nodes as ir
from hetero.compiler.program import Program
from hetero.language.errors import DeviceError
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.reports import PendingError, Printout
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.device.timing import timed_compile
from hetero.runtime.launch.facts import KernelFacts
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.launch.plan import LaunchPlan, Staged
from hetero.runtime.memory.storage import Region

_MOST_PRIVATE_BYTES = 2**16


class Repeat(NamedTuple):
    """What a stub needs to repeat a launch on other arrays of the same types and strides."""

    program: Program
    executable: Executable
    workload: Workload
    inputs: dict[str, Any]
    pending_error: PendingError | None
    waits: bool


class _AllStages(Executable):
    """Lets a stub queue all the stages of a program with one call."""

    def __init__(self, executable: Executable, program: Program) -> None:
        self._executable, self._stages = executable, program.stages
        self._place = [each.key for each in program.inputs].index(ir.STAGE.key)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executable, name)

    def oversized_axis(self, workload: Workload) -> int | None:
        return self._executable.oversized_axis(workload)

    def bind(self, queue: Any, workload: Workload) -> Callable[..., None]:
        runs = [self._executable.bind(queue, workload._replace(parts=e)) for e in self._stages]

        def run_all(*values: Any) -> None:
            before, after = values[: self._place], values[self._place + 1 :]
            for stage, run in enumerate(runs):
                run(*before, stage, *after)

        return run_all


class Outcome(NamedTuple):
    seconds: float  # excludes compiling, and is only meaningful if the launch was waited for
    repeat: Repeat | None


def obstacle(launch: Launch, device: Device) -> str | None:
    """The reason why the device cannot run the launch, or None if it can."""
    definition = launch.definition
    if definition.precision == "exact" and not state_of(device).properties.supports_exact:
        return 'it cannot round as precision="exact" needs. Use "standard", or another device'
    if not state_of(device).properties.supports_64_bit_atomics and (
        name := launch.specialisation.wide_atomic
    ):
        return (
            f"the device has no 64-bit atomics, which `{name}` needs. Make that an array of int32, "
            "uint32 or float32, or use another device"
        )
    if definition.group and math.prod(definition.group) > device.max_group_size:
        return _group_too_large(definition.group, device.max_group_size)
    if (needed := launch.specialisation.local_bytes) > device.local_memory:
        return _too_much_local_memory(needed, device)
    if (needed := launch.specialisation.private_bytes) > _MOST_PRIVATE_BYTES:
        return (
            f"its private arrays take {needed} bytes, and the most is {_MOST_PRIVATE_BYTES}. Pass "
            "an array with a row for each work-item instead"
        )
    return None


def check_runnable(launch: Launch, device: Device) -> None:
    state_of(device).hardware.check_usable()
    if problem := obstacle(launch, device):
        raise _refusal(launch, device, problem)


def load(plan: LaunchPlan, device: Device) -> Executable:
    launch = plan.launch
    needed = plan.program.local_bytes  # this includes local arrays that the compiler has added
    if needed > device.local_memory and not plan.program.takes_range:
        problem = _too_much_local_memory(needed, device)
        if launch.specialisation.private_bytes and plan.program.computes_range:
            problem += " or private ones, which a CPU's driver keeps there across a barrier"
        raise _refusal(launch, device, problem)
    if scope.profiler and (device, plan.program.function) not in launch.specialisation.loaded:
        with timed_compile(launch.name):
            launch.specialisation.executable(device, plan.program)
        scope.profiler.count_compile(KernelFacts(launch, device))
    executable = launch.specialisation.executable(device, plan.program)
    if (group := plan.program.function.group) and math.prod(group) > executable.max_group_size:
        raise _refusal(launch, device, _group_too_large(group, executable.max_group_size))
    return executable


def runs_of(
    plan: LaunchPlan, executable: Executable, inputs: dict[str, Any], whole: Box | None = None
) -> list[KernelCall]:
    """The calls that make up a launch: one for each stage, unless the grid is too small."""
    runs = []
    for box, workload in _boxes(plan, plan.with_lifted_axes(whole or plan.launch.box), executable):
        for stage, parts in enumerate(plan.program.stages):
            named = inputs | box.inputs() | {ir.STAGE.key: stage}
            values = tuple(named[each.key] for each in plan.program.inputs)
            runs.append(KernelCall(executable, workload._replace(parts=parts), values))
    return runs


def submit(launch: Launch, device: Device, plan: LaunchPlan | None = None) -> Outcome:
    check_runnable(launch, device)
    if not launch.count:
        return Outcome(0, None)
    if scope.debugger:
        return Outcome(scope.debugger.run(launch, device), None)
    plan = plan or LaunchPlan(launch, state_of(device).hardware.compiler)
    executable = load(plan, device)
    start = time.perf_counter()
    repeat = _run(plan, device, executable)
    return Outcome(time.perf_counter() - start, repeat)


def _run(plan: LaunchPlan, device: Device, executable: Executable) -> Repeat | None:
    launch, program, stream = plan.launch, plan.program, state_of(device).stream
    regions = [each for each in launch.arguments.arrays.values() if isinstance(each, Region)]
    deferred.before_write(deferred.UNCAPTURED, launch.written_storages)
    is_shared = any(region.storage.is_shared for region in regions)
    is_immediate = state_of(device).hardware.compiler.shares_host_memory
    has_host_arrays = not regions or len(regions) < len(launch.arguments.arrays)
    waits = is_immediate or is_shared or has_host_arrays or bool(program.prints)
    if is_shared:
        state_of(device).hardware.wait_for_other_libraries()
    if regions or not is_immediate:  # NumPy arrays on the CPU need not wait for a graph
        stream.order((), ())
    error_log = stream.own.error_log
    errors = error_log.waited if waits else error_log.queued
    pending_error = PendingError(program, launch.sizes) if program.failures else None
    printout = Printout(stream.queue, state_of(device).pool, program) if program.prints else None
    staged = Staged(plan, device)
    inputs = plan.sizes | staged.inputs | errors.inputs(program, pending_error)
    inputs["printed"] = printout and printout.memory.handle
    runs = runs_of(plan, executable, inputs)
    with (
        _awaited(stream, (staged, printout)) if waits else nullcontext(),
        stream.using(staged.reads, staged.writes) if regions else nullcontext(),
    ):
        if scope.profiler:
            _queue_timed(runs, stream, KernelFacts(launch, device))
        else:
            for _, workload, values in runs:
                executable.bind(stream.queue, workload)(*values)
    if pending_error:
        errors.pending_errors.add(pending_error)
        for storage in () if waits else staged.writes:
            storage.unchecked = error_log.unchecked
    if printout:
        printout.show()
    if waits:
        errors.raise_any()
    elif errors.is_crowded:
        stream.wait()
    if plan.pieces:
        launch.has_written_to_host = True
        staged.bring_back()
    if waits and regions:
        stream.wait()
    is_one_box = len(runs) == len(program.stages)
    is_plain = is_one_box and not (plan.pieces or launch.snapshots or printout)
    if is_plain and waits == is_immediate and not launch.arguments.has_foreign:
        if len(runs) > 1:
            executable = _AllStages(executable, program)
        return Repeat(program, executable, runs[0].workload, inputs, pending_error, waits)
    return None


def _queue_timed(runs: list[KernelCall], stream: StreamState, facts: KernelFacts) -> None:
    for number, (executable, workload, values) in enumerate(runs):
        first = int(not number)  # the launch and its bytes are counted once
        scope.profiler.bind(stream, (executable, workload), facts, first, first)(*values)


@contextmanager
def _awaited(stream: StreamState, in_use: object) -> Iterator[None]:
    """Wait for the work that is queued inside this `with`.

    After Ctrl-C the device may go on with that work. Its failures are then discarded, and `in_use`
    is kept alive until it has ended.
    """
    try:
        yield
        stream.queue.synchronize()
    except BaseException:
        with suppress(DeviceError):
            stream.own.error_log.waited.forget()
            stream.record(in_use, timed=False)
        raise


def _boxes(plan: LaunchPlan, box: Box, executable: Executable) -> Iterator[tuple[Box, Workload]]:
    program, group = plan.program, plan.launch.definition.group
    extent, sides = program.in_order(box.extent), group and program.in_order(group)
    workload = Workload(extent, plan.operations, sides)
    if (place := executable.oversized_axis(workload)) is None:
        yield box, workload
        return
    for half in box.halves(program.order[place], sides[place] if sides else 1):
        yield from _boxes(plan, half, executable)


def _group_too_large(group: tuple[int, ...], most: int) -> str:
    size = math.prod(group)
    return f"group={group} has {size} work-items, and the most is {most}. Use a smaller group"


def _too_much_local_memory(needed: int, device: Device) -> str:
    return (
        f"it needs {needed} bytes of local memory, and the device has {device.local_memory}. "
        "Use smaller local arrays"
    )


def _refusal(launch: Launch, device: Device, problem: str) -> DeviceError:
    return DeviceError(f"`{launch.name}` cannot run on {device}: {problem}.")
