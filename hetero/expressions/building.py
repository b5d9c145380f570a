"""Adds operations to the graph of an expression, and keeps that graph small."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.backends.interface import Shape
from hetero.expressions.nodes import HEAVIEST, Node, weight_of
from hetero.expressions.operations import ArrayOperation, Dtype, cast_formula, element_formula
from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.memory.storage import Region, contents_of, set_contents
from hetero.runtime.memory.views import broadcast_strides

# A new node's weight counts a shared operand each time. Past this, it is counted again, exactly.
_HEAVIEST_ESTIMATE = 104
_HEAVIEST_KEPT = HEAVIEST // 4  # of the results that are left pending when a chain is cut
# Results that wait keep their operands' memory. So they are computed when there are many of them,
# and whenever this many bytes have been allocated.
_MOST_PENDING, _SPARED, _BYTES_BETWEEN_RELEASES = 64, 8, 2**28

_numbers = count()
_new = object.__new__


def apply(
    operation: ArrayOperation,
    operands: Sequence[Any],
    shape: Shape | None = None,
    device: Device | None = None,
    is_part: bool = False,
) -> Array:
    """The result of an operation on nodes, regions and numbers. By default they are broadcast.

    A *part* is never live, so it is never stored. It must go straight into another operation.
    """
    weight, is_shared, common = operation.cost, False, shape
    for each in operands:
        if type(each) is Node:
            place = each.device
            weight += each.weight
        elif type(each) is Region:
            storage = each.storage
            place, storage.is_read_later = storage.device, True
            weight += 1 + len(each.shape)
            is_shared |= storage.is_shared
        else:
            weight += operation.cost
            continue
        if place is not device:
            device = place if device is None else refuse_devices(device, place)
        if shape is None and each.shape != common:
            common = each.shape if common is None else broadcast(common, each.shape)
    assert device
    pending = scope.pending
    array = _new(Array)
    node = Node(array, pending.discard)
    node.operation, node.operands, node.dtype = operation, operands, operation.dtype
    node.shape, node.device, node.weight = common or (), device, weight
    node.number, node.pending, node.region = next(_numbers), pending, None
    node.is_busy = node.was_lent = False
    node.failure = None
    set_contents(array, node)
    if is_part:
        return array
    pending.add(node)
    if len(pending) > _MOST_PENDING:
        deferred.finish(pending, spared=_SPARED)
    if state_of(device).pool.taken > _BYTES_BETWEEN_RELEASES:
        _release_memory(node)
    if weight > _HEAVIEST_ESTIMATE:
        _lighten(node)
    if is_shared:  # another library could write the operand at any time
        node.computed()
    return array


def refuse_devices(first: Device, second: Device) -> Any:
    raise DeviceError(f"the arrays are on {first} and on {second}. Move them with .to(device).")


@lru_cache(maxsize=1024)
def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def lent(array: Any, written: Region | None = None) -> Any:
    """A temporary with the same value, for an operation that has to run at once.

    In `a += b * c`, the product is live until the addition ends, and so it would be stored. It is
    fused instead, unless it was lent before, or the operation writes what it reads.
    """
    if type(array) is not Array or type(node := contents_of(array)) is not Node:
        return array
    with state_of(node.device).evaluating:
        if (
            node.region
            or node.failure
            or node.was_lent
            or (written and node.reads([written.storage]))
        ):
            return array
        node.was_lent = True
        is_own = node.pending is scope.pending
        return apply(node.operation, node.operands, node.shape, node.device) if is_own else array


def overwrite(array: Array, result: Array) -> None:
    """Do `array[...] = result`. One that is not yet computed has no views, so it just changes."""
    old, new = contents_of(array), contents_of(result)
    if type(old) is Node and type(new) is Node and (old.shape, old.dtype) == (new.shape, new.dtype):
        with state_of(old.device).evaluating:
            if not (old.region or new.region) and old.pending is new.pending:
                twin = Node(array, new.pending.discard)
                for name in Node.__slots__:
                    setattr(twin, name, getattr(new, name))
                new.pending.add(twin)
                set_contents(array, twin)
                old.pending.discard(old)
                return
    array[...] = result


def store(to: Region, value: Array) -> None:
    """Do `to[...] = value`, in the kernel that computes the value if that can be done."""
    node = contents_of(value)
    with state_of(node.device).evaluating:
        is_other = (
            to.device is not node.device
            or to.dtype.names
            or node.dtype.kind == "c" != to.dtype.kind
        )
        if type(node) is Region or node.region or is_other or len(node.shape) > len(to.shape):
            transfers.assign(to, value)
        elif (
            to.shape == node.shape
            and to.dtype == node.dtype
            and node.pending is scope.pending
            and not to.storage.is_shared
        ):
            node.move_to(to)
        else:
            broadcast_strides(node.shape, node.shape, to.shape)  # refuses a shape that does not fit
            converted = apply(cast_formula(to.dtype), [contents_of(lent(value, to))], to.shape)
            if type(contents := contents_of(converted)) is Node:
                contents.store(to)
            else:
                copying.copy(to, contents)


def _live_nodes(node: Node) -> list[Node]:
    others = (e for e in node.pending.copy() if type(e) is Node and e.device is node.device)
    return sorted((each for each in others if each is not node), key=lambda each: each.number)


def _lighten(node: Node) -> None:
    """If one kernel cannot take a node, compute the heavy live results, the oldest first.

    In a loop those are its variables. So each cut leaves the same state, and needs no new kernel.
    """
    node.weight = weight_of(node.below())
    if node.weight > HEAVIEST:
        for each in _live_nodes(node):
            each.weight = each.weight and max(weight_of(each.below()), 1)
            if each.weight > _HEAVIEST_KEPT:
                deferred.settle(each)
        node.weight = weight_of(node.below())


def _release_memory(node: Node) -> None:
    """Compute the live results that take no more memory than they keep alive."""
    for each in _live_nodes(node):
        held = {part.storage for part in each.below() if type(part) is Region}
        if math.prod(each.shape) * each.dtype.itemsize <= sum(e.memory.nbytes for e in held):
            deferred.settle(each)
    state_of(node.device).pool.taken = 0


def formula(
    template: str, dtype: Dtype, *operands: Any, cost: int = 1, device: Device | None = None
) -> Array:
    """Apply an expression of the kernel language to arrays and numbers. It must give `dtype`."""
    operation = element_formula(template, dtype, len(operands), cost)
    return apply(operation, contents_in(operands), None, device)


def contents_in(operands: Sequence[Any]) -> list[Any]:
    return [contents_of(each) if type(each) is Array else each for each in operands]
