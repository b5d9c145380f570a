"""Fills the lists of a cheap kernel in two passes, which need no atomics and no sorting."""

import weakref
from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.arrays.reductions import scan
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.compiler.signature import COUNT, FILL, FILL_DENSELY
from hetero.lists.reserving import allocate
from hetero.primitives import copying
from hetero.rounding import divided_up
from hetero.runtime.arguments import map_leaves
from hetero.runtime.devices import Device
from hetero.runtime.kernel import Kernel
from hetero.runtime.launch import Launch
from hetero.runtime.sinks import ListArgument, Sink
from hetero.runtime.specialisations import Definition, Specialisation
from hetero.runtime.storage import Region

_FEWEST_ITEMS = 2**16  # for fewer, the launches cost more than a sort
_MOST_OPERATIONS = 64  # of a work-item that may as well run twice
_DENSE = 0.02  # of the work-items append: from there a CPU's mispredictions cost more than stores
_CHUNK_ON_GPU, _CHUNK_ELSEWHERE = 8, 1024

_passes: "weakref.WeakKeyDictionary[Definition, dict[object, Kernel]]" = weakref.WeakKeyDictionary()
_are_pure: "weakref.WeakKeyDictionary[Specialisation, bool]" = weakref.WeakKeyDictionary()


def applies(launch: Launch, device: Device) -> bool:
    definition, specialisation = launch.definition, launch.specialisation
    if launch.count < _FEWEST_ITEMS or definition.group or definition.precision == "fast":
        return False
    own, arrays = launch.arguments.sink_leaves, launch.arguments.arrays
    is_there = all(isinstance(arrays[leaf], Region) for leaf in {*specialisation.used} - own)
    if not (is_there or device._hardware.compiler.shares_host_memory):  # it would be sent twice
        return False
    if specialisation not in _are_pure:
        _are_pure[specialisation] = _is_pure(specialisation)
    return _are_pure[specialisation] and launch.operations <= _MOST_OPERATIONS


def _is_pure(specialisation: Specialisation) -> bool:
    """Whether what it appends does not depend on what it writes."""
    statements = list(walk(specialisation.proved.function.body))
    loaded = {each.buffer for each in statements if isinstance(each, ir.Load)}
    return not any(
        isinstance(each, ir.Print)
        or (isinstance(each, ir.Atomic) and each.target and not each.is_append)
        or (
            isinstance(each, ir.Store | ir.Atomic)
            and each.buffer.space == "global"
            and each.buffer in loaded
        )
        for each in statements
    )


def run(launch: Launch, device: Device) -> list[Region]:
    """What each list gets. `device` is current."""
    chunk = _CHUNK_ON_GPU if device._facts.is_gpu else _CHUNK_ELSEWHERE
    *outer, length = launch.shape
    shape, lists = (*outer, divided_up(length, chunk)), launch.arguments.lists
    counts = [Array(Region.allocate(device, shape, np.dtype(np.int32))) for _ in lists]

    def launch_to(way: str, values: list[Region], ends: list[Array]) -> None:
        def sink_for(value: Any) -> Any:
            if not isinstance(value, ListArgument):
                return value
            number = lists.index(value)
            return Sink(number, (Array(values[number]), counts[number], ends[number], length))

        kernel = _kernel(launch.definition, way, chunk)
        kernel[shape]._with_values(map_leaves(sink_for, launch.arguments.given))

    launch_to(COUNT, [Region.allocate(device, (0,), each._dtype) for each in lists], counts)
    ends = [scan(each)._region for each in counts]
    totals = [int(copying.to_host(_last(each))[0]) for each in ends]
    values = []
    for found, sink, total in zip(lists, launch.arguments.sinks, totals, strict=True):
        found._check_room(total, sink.name)
        values.append(allocate(device, total, sink.dtype, sink.name))
    strides = tuple(2 * each for each in counts[0]._region.strides)
    is_dense = not device._facts.is_gpu and sum(totals) > launch.count * _DENSE
    launch_to(
        FILL_DENSELY if is_dense else FILL,
        values,
        [Array(each.like(each.dtype, shape, strides)) for each in ends],
    )
    device._channel.wait()
    return values


def _last(flat: Region) -> Region:
    return Region(flat.storage, flat.dtype, (1,), flat.strides, flat.nbytes - flat.dtype.itemsize)


def _kernel(definition: Definition, way: str, chunk: int) -> Kernel:
    kernels = _passes.setdefault(definition, {})
    if (way, chunk) not in kernels:
        options = (definition.group, definition.precision, definition.checked)
        kernels[way, chunk] = Kernel(Definition(definition.function, *options, way, chunk))
    return kernels[way, chunk]
