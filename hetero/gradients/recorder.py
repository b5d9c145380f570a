"""Turns the launches, copies and graph runs of a tape's block into its steps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.compiler.signature import canonical
from hetero.gradients import moves
from hetero.gradients.kernels.derived import DerivedKernels
from hetero.gradients.kernels.work import work_of
from hetero.gradients.recording import TapeRecording
from hetero.gradients.steps import Work
from hetero.gradients.sums import Summation
from hetero.gradients.sweep import is_inexact
from hetero.graphs.recorder import RepeatedSteps, Step
from hetero.language.errors import Error
from hetero.primitives import copying
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import piece_of, plain
from hetero.runtime.launch.stubs import make_tape_stub
from hetero.runtime.launcher import Launcher, launch_with_values, prepared_launch
from hetero.runtime.memory.storage import (
    DeviceArgument,
    Region,
    Storage,
    address_of,
    region_of,
)
from hetero.runtime.support.packings import host_fields

_MOST_STUBS = 8
_MOST_HOST_COPIES = 64


class TapeRecorder:
    """While this is `scope.tape`, it hears of the thread's work before that is done."""

    def __init__(self, recording: TapeRecording) -> None:
        self._recording = recording
        self._host_copies: dict[object, tuple[bytes, Storage]] = {}

    def allocated(self, storage: Storage) -> None:
        self._recording.track(storage, is_new=True)

    def repeat(self, launcher: Launcher, stubs: list[Any], values: tuple[Any, ...]) -> bool:
        """Do a launch like an earlier one, and return whether it is one."""
        for stub in () if scope.interceptor else stubs:
            if found := stub(values):
                self._recording.run(*found, launch_with_values, launcher, values)
                return True
        return False

    def launch(self, launcher: Launcher, stubs: list[Any], values: tuple[Any, ...]) -> None:
        """`stubs` is a list that the launcher keeps for tapes."""
        if self.repeat(launcher, stubs, values):
            return
        launch = prepared_launch(launcher, values)
        arrays = launch.arguments.arrays
        has_regions = any(isinstance(arrays[leaf], Region) for leaf in launch.given_leaves)
        if launch.arguments.lists or not (has_regions and launch.count):
            self._without_adjoint(launch)
            self._recording.run(moves.NOTHING, (), launch_with_values, launcher, values)
            return
        work, leaves = self._step_of(launch)
        if not launch.arguments.has_foreign and all(isinstance(e, Region) for e in arrays.values()):
            stubs[:] = make_tape_stub(launch, work), *stubs[: _MOST_STUBS - 1]
        self._recording.run(work, leaves, launch_with_values, launcher, values)

    def _step_of(self, launch: Launch) -> tuple[Work, list[Any]]:
        arguments = launch.arguments
        numbers = (each for each in arguments.terminals if _is_number(each))
        leaves: list[Any] = [
            None if leaf in arguments.arrays else next(numbers)
            for leaf in range(len(arguments.names))
        ]
        used = {leaf: arguments.arrays[leaf] for leaf in launch.specialisation.used}
        device = next(each.device for each in used.values() if isinstance(each, Region))
        is_copy = launch.definition.function is copying.copy_elements.__wrapped__
        if is_copy and used[0].dtype == used[1].dtype:
            return moves.COPY, list(used.values())
        if launch.definition.function is copying.fill_elements.__wrapped__:
            return moves.FILL, [used[0], leaves[1]]
        _refuse_outer_writes(launch)
        for leaf, array in used.items():
            leaves[leaf] = array if isinstance(array, Region) else self._copy(launch, leaf, device)
        return work_of(launch, {leaf: leaves[leaf] for leaf in used}), leaves

    def _copy(self, launch: Launch, leaf: int, device: Device) -> Region:
        """Copy what a launch touches of a NumPy array, which may change before the gradient."""
        array = launch.arguments.arrays[leaf]
        piece, dtype = piece_of(launch, leaf), canonical(array.dtype)
        key: object = device, address_of(piece.host)
        content = plain(piece.host).tobytes()
        if leaf in launch.specialisation.writes:  # repeating the launch would change the copy
            key = object()
        known = self._host_copies.get(key)
        if not known or known[0] != content:
            if len(self._host_copies) >= _MOST_HOST_COPIES:
                self._host_copies.clear()
            tape, scope.tape = scope.tape, None
            try:
                storage = transfers.copied(
                    np.frombuffer(content, np.uint8), moves.BYTE, device
                ).storage
            finally:
                scope.tape = tape
            self._recording.track(storage).is_temporary = True
            known = self._host_copies[key] = content, storage
        return Region(known[1], dtype, array.shape, piece.strides, piece.offset)

    def _without_adjoint(self, launch: Launch) -> None:
        """Note a launch that appends to lists. No gradient can pass through what it writes."""
        arrays = {leaf: launch.arguments.arrays[leaf] for leaf in launch.given_leaves}
        regions = {leaf: each for leaf, each in arrays.items() if isinstance(each, Region)}
        read = [
            e
            for leaf, e in regions.items()
            if leaf in launch.specialisation.reads and is_inexact(e.dtype)
        ]
        for name, dtype, _, _ in launch.arguments.list_parameters if read else ():
            if any(is_inexact(each.dtype) for each in host_fields(np.empty(0, dtype))):
                raise Error(
                    f"`{name}` of `{launch.name}` is a ht.List of floats, which cannot carry a "
                    "gradient. Inside a tape, append the indices, and compute the floats from them "
                    "in another kernel. Or fill the list before the tape."
                )
        problem = (
            f"`{launch.name}` appends to a ht.List, so it has no gradient. Compute the floats in "
            "another kernel. It was launched from"
        )
        written = launch.written_storages if launch.count else []
        self._recording.compute_readers(written)
        for storage in dict.fromkeys(written):
            self._recording.succeed(storage, moves.Succession(2 + len(read), problem), read)

    def transfer(self, transfer: Transfer) -> None:
        to, to_offset, source, offset, nbytes = transfer
        assert isinstance(to, Storage)
        leaves = [moves.bytes_of(to, to_offset, nbytes)]
        if isinstance(source, Storage):
            leaves.append(moves.bytes_of(source, offset, nbytes))
        self._recording.run(moves.TRANSFER if leaves[1:] else moves.UPLOAD, leaves, transfer.queue)

    def summation(self, run: Callable[..., None], summed: Any, to: Any, source: Any) -> None:
        """Do a sum of `ht.reduce` or `ht.scan`, by calling `run`."""
        are_on_device = isinstance(to, Region) and isinstance(source, Region)
        is_plain = are_on_device and to.storage is not source.storage and to.dtype == source.dtype
        if is_plain and is_inexact(to.dtype) and to.nbytes:
            self._recording.run(Summation(run, summed), (to, source), run, to, source)
        else:
            run(to, source)

    def crossed(self, to: Region, source: Region) -> None:
        """Hear that an array has just been copied from another device, by way of the host."""
        pairs = zip(to.fields, source.fields, strict=True) if to.dtype.names else [(to, source)]
        for pair in pairs:
            if all(is_inexact(each.dtype) for each in pair):
                self._recording.run(moves.CROSSING, pair, lambda: None)

    def graph(self, steps: Sequence[Step], times: int) -> None:
        """Run a graph's steps one by one, since the tape may have to save arrays between them."""
        known: dict[Launch, tuple[Work, list[Any]]] = {}
        for step in _unrolled([RepeatedSteps(list(steps), times)]):
            if isinstance(step, Transfer):
                step.queue()
                continue
            work, leaves = known.get(step) or known.setdefault(step, self._step_of(step))
            self._recording.run(work, leaves, work.repeat, leaves)


def _unrolled(steps: Sequence[Step]) -> Iterator[Launch | Transfer]:
    for step in steps:
        if isinstance(step, RepeatedSteps):
            for _ in range(step.times):
                yield from _unrolled(step.steps)
        else:
            yield step


def _is_number(terminal: object) -> bool:
    return isinstance(terminal, int | float | complex | np.generic)


def _refuse_outer_writes(launch: Launch) -> None:
    """Refuse to store, where no tape can follow them, floats that vary with a ht.Array."""
    arguments = launch.arguments
    ours = {
        region_of(each).storage for each in arguments.terminals if isinstance(each, DeviceArgument)
    }
    inner = {leaf for leaf, e in arguments.arrays.items() if getattr(e, "storage", None) in ours}
    for leaf, sources in DerivedKernels.of(launch).summary.flows.items():
        if leaf not in inner and sources & inner:
            written, read = (arguments.names[each] for each in (leaf, min(sources & inner)))
            raise Error(
                f"`{written}` of `{launch.name}` is a NumPy array or another library's, so the "
                f"gradient by `{read}` cannot pass through it. Inside a tape, pass a ht.Array, or "
                "store ht.stop_gradient(...) of the value."
            )
