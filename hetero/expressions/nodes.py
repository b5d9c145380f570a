"""The graph of an expression, and when its nodes are computed.

An array whose elements are not yet computed holds a `Node` in place of a region. A node is *live*
while the program can still reach that array. A live node is stored when it is first needed, so it
is computed only once. The others are temporaries, which are fused into the kernels that use them.
"""

import math
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.arrays.array import Array
from hetero.backends.interface import Shape
from hetero.expressions import planning
from hetero.expressions.operations import (
    ArrayOperation,
    Dtype,
    ElementFormula,
    cast_formula,
    element_formula,
)
from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.runtime.arguments.overlaps import check_writable
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.memory.storage import Region, Storage, contents_of, set_contents
from hetero.runtime.memory.views import broadcast_strides

# A node's weight bounds the words of its kernel's arguments, of which OpenCL promises 128. It
# counts a shared operand each time, so at the first limit it is counted again, exactly.
_HEAVIEST_ESTIMATE, _HEAVIEST = 104, 84
_OPERATIONS_IN_A_WORD = 2
# Results that wait keep their operands' memory. So all are computed when there are many of them,
# and whenever this share of the device's memory has been allocated.
_MOST_PENDING, _SPARED, _SHARE_OF_MEMORY = 64, 8, 16
_FEWEST_FOR_COMPANIONS = 2**16  # elements

_numbers = count()
_new = object.__new__


class Node(weakref.ref[Array]):
    """One operation. It is a weak reference to its array, and leaves `pending` when that dies."""

    __slots__ = (
        "device", "dtype", "is_busy", "number", "operands", "operation", "pending", "region",
        "shape", "was_lent", "weight",
    )  # fmt: skip
    __hash__ = object.__hash__
    __eq__ = object.__eq__
    form = None  # so it suits no launch stub, which then asks for `computed()`

    operation: ArrayOperation
    operands: Sequence[Any]  # nodes, regions and numbers
    shape: Shape
    dtype: Dtype
    device: Device
    weight: int  # 0 if it depends on positions alone
    number: int
    pending: set[Any]  # it is in this set while it is live
    region: Region | None  # its elements, once they are computed
    is_busy: bool  # its kernel is being launched
    was_lent: bool

    def computed(self) -> Region:
        with state_of(self.device).evaluating:
            if self.region is None and self.pending is deferred.UNCAPTURED and scope.is_capturing:
                scope.leave_capture_for_now()  # another thread made it, so it is not ours to record
                try:
                    _compute(self)
                finally:
                    scope.leave()
            elif self.region is None:
                _compute(self)
        assert self.region
        return self.region

    def store(self, to: Region) -> None:
        """Do `to[...] = self`, in the kernel that computes it if that can be done."""
        with state_of(self.device).evaluating:
            is_alike = to.shape == self.shape and to.dtype == self.dtype
            if self.region or to.storage.device is not self.device or to.dtype.names:
                transfers.assign(to, Array(self.computed()))
            elif is_alike and not to.storage.is_shared and self.pending is scope.pending:
                if _store(self, to) and not self.region:
                    # Its operands may have been overwritten, but now `to` has its values.
                    self.operation, self.operands = cast_formula(self.dtype), (to,)
                    to.storage.is_read_later = True
            else:
                _store_converted(self, to)

    def reads(self, storages: Collection[Storage]) -> bool:
        for each in () if self.is_busy else self.below():
            if type(each) is Region and each.storage in storages:
                return True
        return False

    def below(self) -> list[Any]:
        """Each region and number that it needs, and once, each node that is not yet computed."""
        found, seen = [*self.operands], set()
        for place, each in enumerate(found):
            if type(each) is Node:
                if each.region or each in seen:
                    found[place] = each.region
                else:
                    seen.add(each)
                    found += each.operands
        return found


def apply(
    operation: ArrayOperation,
    operands: Sequence[Any],
    shape: Shape | None = None,
    device: Device | None = None,
) -> Array:
    """The result of an operation on nodes, regions and numbers. By default they are broadcast."""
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
    pending, state = scope.pending, state_of(device)
    if len(pending) > _MOST_PENDING:
        deferred.finish(pending, spared=_SPARED)
    if state.pool.taken * _SHARE_OF_MEMORY > state.properties.memory:
        deferred.finish(pending, device)
        state.pool.taken = 0
    array = _new(Array)
    node = Node(array, pending.discard)
    node.operation, node.operands, node.dtype = operation, operands, operation.dtype
    node.shape, node.device, node.weight = common or (), device, weight
    node.number, node.pending, node.region = next(_numbers), pending, None
    node.is_busy = node.was_lent = False
    set_contents(array, node)
    pending.add(node)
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
        if node.region or node.was_lent or (written and node.reads([written.storage])):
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


def _words(things: Collection[Any]) -> int:
    """The weight of the nodes, regions and numbers that `below` gives."""
    kinds = Counter(map(type, things))
    arrays = sum(1 + len(each.shape) for each in {e for e in things if type(e) is Region})
    numbers = kinds.total() - kinds[Node] - kinds[Region] - kinds[type(None)]
    return max(arrays + numbers, kinds[Node] // _OPERATIONS_IN_A_WORD)


def _lighten(node: Node) -> None:
    """Compute a node's operands, the heaviest first, until one kernel can take the rest."""
    operands = [each for each in node.operands if type(each) is Node]
    operands.sort(key=lambda each: each.weight)
    while (weight := _words(node.below())) > _HEAVIEST and operands:
        operands.pop().computed()
    node.weight = weight


class _Listing:
    """Lists a graph from its roots. `key` has all that decides its kernel and its launch."""

    __slots__ = ("arguments", "key", "seen")

    def __init__(self, to: Region | None, roots: Sequence[Node]) -> None:
        self.key: list[Any] = [roots[0].device, to and to.form]
        self.arguments: list[Any] = []
        self.seen: dict[Any, int] = {}  # each node and region, by the order of their first use
        for root in roots:
            self._add(root)

    def _add(self, node: Node) -> None:
        key, seen = self.key, self.seen
        seen[node] = len(seen)
        key += node.operation, node.shape
        for each in node.operands:
            if type(each) is Node:
                if each.region or (each.weight and each in each.pending):
                    each = each.region or each.computed()
                elif each not in seen:
                    self._add(each)
                    continue
            elif type(each) is not Region:
                key.append(type(each))
                self.arguments.append(each)
                continue
            if each in seen:
                key.append(seen[each])
            else:
                seen[each] = len(seen)
                key.append(each.form)
                self.arguments.append(each)


def _planned(to: Region | None, roots: Sequence[Node]) -> tuple[planning.KernelPlan, list[Any]]:
    """The plan of one kernel for the roots, and its arguments. What it cannot fuse is computed."""
    while True:
        walk = _Listing(to, roots)
        plan = planning.plan_for(tuple(walk.key))
        if not plan.needs:
            return plan, walk.arguments
        things = list(walk.seen)
        for number in plan.needs:
            things[number].computed()


def _compute(node: Node) -> None:
    roots = [node, *_companions(node)] if len(node.pending) > 1 else [node]
    for root in roots:
        root.is_busy = True
    try:
        plan, arguments = _planned(None, roots)
        regions = [allocate() for allocate in plan.allocators]
        plan.run(*regions, *arguments)
    finally:
        for root in roots:
            root.is_busy = False
    for root, region in zip(roots, regions or node.operands, strict=False):  # or it is an effect
        region.storage.is_read_later = True
        root.region, root.operands, root.weight = region, (), 1 + len(root.shape)
        if (array := root()) is not None and contents_of(array) is root:
            set_contents(array, region)
        root.pending.discard(root)


def _companions(node: Node) -> list[Node]:
    """Other live results that share temporaries with this one, and can share its kernel."""
    if math.prod(node.shape) < _FEWEST_FOR_COMPANIONS:
        return []
    alike = {e for e in node.pending.copy() if e.shape == node.shape and _is_elementwise(e)}
    if node not in alike or not (others := alike - {node}):
        return []
    found, needed = [], {id(each): each for each in node.below()}
    for other in sorted(others, key=lambda each: each.number):
        own = {id(each): each for each in other.below()}
        nodes = [each for each in (needed | own).values() if type(each) is Node and each.weight]
        is_apart = not (other.is_busy or any(each in each.pending for each in nodes))
        is_related = any(id(each) in own and id(each) in needed for each in nodes)
        if is_apart and is_related and _words((needed | own).values()) <= _HEAVIEST:
            found.append(other)
            needed |= own
    return found[: planning.MOST_RESULTS - 1]


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.operation, ElementFormula) and not node.operation.is_effect


def _store(node: Node, to: Region) -> bool:
    """Return whether it went straight to `to`. It does not if that overlaps what it reads."""
    plan, arguments = _planned(to, [node])
    if 0 in to.strides:  # the kernel's view would leave such an axis out
        check_writable(to, "the array", "this assignment")
    for place, each in enumerate(arguments):
        if type(each) is Region and each.storage is to.storage:
            is_same = place in plan.in_step and each.offset == to.offset
            if not is_same and copying.overlap(to, each):
                copying.copy(to, node.computed())
                return False
    node.is_busy = True
    try:
        plan.run(to, *arguments)
    finally:
        node.is_busy = False
    return True


def _store_converted(node: Node, to: Region) -> None:
    array = node()
    if array is None or len(node.shape) > len(to.shape) or node.dtype.kind == "c" != to.dtype.kind:
        copying.copy(to, node.computed())
        return
    broadcast_strides(node.shape, node.shape, to.shape)  # refuses a shape that does not fit
    converted = apply(cast_formula(to.dtype), [contents_of(lent(array, to))], to.shape)
    if type(contents := contents_of(converted)) is Node:
        _store(contents, to)
    else:
        copying.copy(to, contents)


def formula(
    template: str, dtype: Dtype, *operands: Any, cost: int = 1, device: Device | None = None
) -> Array:
    """Apply an expression of the kernel language to arrays and numbers. It must give `dtype`."""
    operation = element_formula(template, dtype, len(operands), cost)
    return apply(operation, contents_in(operands), None, device)


def contents_in(operands: Sequence[Any]) -> list[Any]:
    return [contents_of(each) if type(each) is Array else each for each in operands]
