"""The graph of an expression, and when its nodes are computed.

An array whose elements are not yet computed holds a `Node` in place of a region. A node is *live*
while the program can still reach that array. A live node is stored when it is first needed, so it
is computed only once. The others are temporaries, which are fused into the kernels that use them.
"""

import math
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from operator import call
from typing import Any

from hetero.arrays.array import Array
from hetero.backends.interface import Shape
from hetero.expressions import planning
from hetero.expressions.operations import (
    ArrayOperation,
    Dtype,
    ElementFormula,
    cast_formula,
)
from hetero.primitives import copying
from hetero.runtime.arguments.overlaps import check_writable
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.memory.storage import Region, Storage, contents_of, set_contents

# A node's weight bounds the words of its kernel's arguments, of which OpenCL promises 128.
HEAVIEST = 84
_OPERATIONS_IN_A_WORD = 2
_FEWEST_FOR_COMPANIONS = 2**16  # elements


class Node(weakref.ref[Array]):
    """One operation. It is a weak reference to its array, and leaves `pending` when that dies."""

    __slots__ = (
        "device", "dtype", "failure", "is_busy", "number", "operands", "operation", "pending",
        "region", "shape", "was_lent", "weight",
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
    failure: Exception | None  # why it could not be computed while its operands were intact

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

    def give_up(self, failure: Exception) -> None:
        self.failure, self.operands = failure.with_traceback(None), ()
        self.pending.discard(self)

    def store(self, to: Region) -> bool:
        """Compute it into a region of its shape and type. Return whether it went straight there.

        It does not if that overlaps what it reads. The caller holds the device's `evaluating`.
        """
        if 0 in to.strides:  # the kernel's view would leave such an axis out
            check_writable(to, "the array", "this assignment")
        plan, arguments = _planned(to, [self])
        for place, each in enumerate(arguments):
            if type(each) is Region and each.storage is to.storage:
                is_same = place in plan.in_step and each.offset == to.offset
                if not is_same and copying.overlap(to, each):
                    copying.copy(to, self.computed())
                    return False
        self.is_busy = True
        try:
            plan.run(to, *arguments)
        finally:
            self.is_busy = False
        return True

    def move_to(self, to: Region) -> None:
        """Store it, and from now on be a copy of `to`, since the store may overwrite an operand."""
        if self.store(to) and not self.region:
            self.operation, self.operands = cast_formula(self.dtype), (to,)
            self.weight, to.storage.is_read_later = 2 + len(to.shape), True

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


def weight_of(things: Collection[Any]) -> int:
    """The weight of the nodes, regions and numbers that `below` gives."""
    kinds = Counter(map(type, things))
    arrays = sum(1 + len(each.shape) for each in {e for e in things if type(e) is Region})
    numbers = kinds.total() - kinds[Node] - kinds[Region] - kinds[type(None)]
    return max(arrays + numbers, kinds[Node] // _OPERATIONS_IN_A_WORD)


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
        if node.failure:
            raise node.failure.with_traceback(None)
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
    roots = [node, *_companions(node)] if node.shape and len(node.pending) > 1 else [node]
    for root in roots:
        root.is_busy = True
    try:
        plan, arguments = _planned(None, roots)
        regions = [*map(call, plan.allocators)]
        plan.run(*regions, *arguments)
    finally:
        for root in roots:
            root.is_busy = False
    if not regions:  # it is a statement, which has written its first operand
        node.region, node.operands = node.operands[0], ()
        node.pending.discard(node)
    for root, region in zip(roots, regions, strict=False):
        region.storage.is_read_later, region.storage.is_number = True, not root.shape
        root.region, root.operands, root.weight = region, (), 1 + len(root.shape)
        if (array := root()) is not None and contents_of(array) is root:
            set_contents(array, region)
        if root.pending is not scope.pending and type(root.pending) is deferred.Taped:
            root.pending.on_escape(region.storage)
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
        if is_apart and is_related and weight_of((needed | own).values()) <= HEAVIEST:
            found.append(other)
            needed |= own
    return found[: planning.MOST_RESULTS - 1]


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.operation, ElementFormula) and not node.operation.is_effect
