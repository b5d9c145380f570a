"""Fills the lists of a cheap kernel in two passes, which need no atomics and no sorting.

The first pass only counts what each chunk of neighbouring work-items appends. The running sums of
those counts say where each chunk's entries belong, and the second pass writes them there. On a CPU
the first pass also sets a bit, its mark, for each work-item that appends, so that the second can
skip the others.
"""

import math
import weakref
from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import is_global_write, walk
from hetero.compiler.signature import COUNT, FILL, FILL_DENSELY, MARKED_CHUNK, MARKS
from hetero.lists.reserving import allocate
from hetero.primitives import copying, scanning
from hetero.primitives.geometry import SharedAxis, along, section
from hetero.primitives.operators import Operator
from hetero.rounding import divided_up
from hetero.runtime.arguments.flattening import map_leaves
from hetero.runtime.arguments.lists import ListArgument, ListBuffers, ListParameter, state_of_list
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.jit.specialisations import Definition, Specialisation
from hetero.runtime.kernel import Kernel
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launcher import launch_with_values
from hetero.runtime.memory.storage import Region

_FEWEST_ITEMS = 2**16  # with fewer work-items, the extra launches cost more than a sort
_MOST_OPERATIONS = 64  # a work-item that does more is too expensive to run twice
_CHUNK_ON_GPU = 8
# If more than this share of the work-items append, a CPU's second pass runs them all without
# branches, which is faster than following the marks. The share is lower for a kernel that also
# writes arrays, since all its work-items must run anyway, and their branches are hard to predict.
_DENSE, _DENSE_WITH_EFFECTS = 0.3, 0.02

_passes: "weakref.WeakKeyDictionary[Definition, dict[object, Kernel]]" = weakref.WeakKeyDictionary()
_are_pure: "weakref.WeakKeyDictionary[Specialisation, bool]" = weakref.WeakKeyDictionary()


def applies(launch: Launch, device: Device) -> bool:
    """Return whether two passes are correct for this launch, and faster than reserving slots."""
    definition, specialisation = launch.definition, launch.specialisation
    if launch.count < _FEWEST_ITEMS or definition.group or definition.precision == "fast":
        return False
    own, arrays = launch.arguments.list_leaves, launch.arguments.arrays
    is_there = all(isinstance(arrays[leaf], Region) for leaf in {*specialisation.used} - own)
    if not (is_there or state_of(device).hardware.compiler.shares_host_memory):
        return False  # the host's arrays would be uploaded once for each pass
    if specialisation not in _are_pure:
        _are_pure[specialisation] = _is_pure(specialisation)
    return _are_pure[specialisation] and launch.operations <= _MOST_OPERATIONS


def _is_pure(specialisation: Specialisation) -> bool:
    """Return whether the kernel would append the same entries if it ran a second time.

    It must not print, use the result of an atomic, or read an array that it writes.
    """
    statements = list(walk(specialisation.proved.function.body))
    counters = specialisation.kernel_ir.directives.counters
    loaded = {each.buffer for each in statements if isinstance(each, ir.Load)}
    return not any(
        isinstance(each, ir.Print)
        or (isinstance(each, ir.Atomic) and each.target and each.buffer not in counters)
        or (is_global_write(each) and each.buffer in loaded)
        for each in statements
    )


class TwoPassLaunch:
    """Runs a launch in two passes.

    It keeps no arguments, so it can be called again with any others of the same form.
    """

    def __init__(self, launch: Launch, device: Device) -> None:
        self._definition, self._device = launch.definition, device
        is_gpu = state_of(device).properties.is_gpu
        self._chunk = _CHUNK_ON_GPU if is_gpu else MARKED_CHUNK
        has_effects = {*launch.specialisation.writes} - launch.arguments.list_leaves
        dense = _DENSE_WITH_EFFECTS if has_effects else _DENSE
        self._most_sparse = math.inf if is_gpu else launch.count * dense
        *outer, self._length = launch.shape
        self._shape = (*outer, divided_up(self._length, self._chunk))
        words = 0 if is_gpu else divided_up(self._length, MARKS.bits)
        self._marks_shape = (*outer, words)
        self._parameters = launch.arguments.list_parameters
        self._nothing = [Region.allocate(device, (0,), each.dtype) for each in self._parameters]
        kind = np.int32 if launch.most_appends <= INT32.highest else np.int64
        self._sum = Operator(np.add, np.dtype(kind), kind(0))

    def __call__(self, values: tuple[Any, ...], lists: list[ListArgument]) -> None:
        self.run(values, list(map(state_of_list, lists)))

    def run(self, values: tuple[Any, ...], lists: list[Any]) -> None:
        with self._device:
            counts = [self._scratch(self._shape, INT32.dtype) for _ in lists]
            marks = [self._scratch(self._marks_shape, MARKS.dtype)] * len(lists)
            self._launch(COUNT, values, lists, self._nothing, counts, counts, marks)
            ends = list(map(self._running_sums, counts))
            totals = list(map(_last, ends))
            rooms = list(map(self._room, lists, self._parameters, totals))
            way = FILL_DENSELY if sum(totals) > self._most_sparse else FILL
            self._launch(way, values, lists, rooms, counts, ends, marks)
            state_of(self._device).stream.wait()
            for found, room in zip(lists, rooms, strict=True):
                found.extend(room, self._device)

    def _launch(
        self, way: str, values: tuple[Any, ...], lists: list[Any], *arrays: list[Region]
    ) -> None:
        """Launch one pass, with each list among `values` replaced by the arrays that stand for it.

        Each of `arrays` has one region for each list. List `n` gets region `n` from every one.
        """

        def buffers_for(value: Any) -> Any:
            if not isinstance(value, ListArgument):
                return value
            number = lists.index(state_of_list(value))
            return ListBuffers(number, (*(Array(each[number]) for each in arrays), self._length))

        launcher = _kernel(self._definition, way, self._chunk)[self._shape]
        launch_with_values(launcher, map_leaves(buffers_for, values))

    def _scratch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Region:
        try:
            return Region.allocate(self._device, shape, dtype)
        except MemoryError:
            raise MemoryError(
                f"{self._device} has no room to count what the work-items of so large a launch "
                f"append to `{self._parameters[0].name}`. Launch on less at a time, or inside "
                "ht.spread."
            ) from None

    def _running_sums(self, counts: Region) -> Region:
        ends = self._scratch(counts.shape, self._sum.dtype)
        scanning.scan_into(self._device, self._sum, _flat(ends), _flat(counts))
        return ends

    def _room(self, found: Any, parameter: ListParameter, total: int) -> Region:
        """Allocate the segment for `total` new entries of a list, if its limit allows them."""
        found.check_room(total, parameter.name)
        return allocate(self._device, total, parameter.dtype, parameter.name)


def _flat(dense: Region) -> Region:
    flat: Region = along(dense, [SharedAxis(math.prod(dense.shape), (dense.dtype.itemsize,))])
    return flat


def _last(dense: Region) -> int:
    """Fetch the last element of a dense array from its device."""
    flat = _flat(dense)
    return int(copying.to_host(section(flat, flat.shape[0] - 1, 1))[0])


def _kernel(definition: Definition, way: str, chunk: int) -> Kernel:
    """Return the version of the user's kernel that does one of the passes."""
    kernels = _passes.setdefault(definition, {})
    if (way, chunk) not in kernels:
        options = (definition.group, definition.precision, definition.checked)
        kernels[way, chunk] = Kernel(Definition(definition.source, *options, way, chunk))
    return kernels[way, chunk]
