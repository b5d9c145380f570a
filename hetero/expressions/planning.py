"""Decides what one kernel computes of an expression, and in which loops.

A work-item computes one element of the result. A reduction that gives one value for each work-item
becomes a loop inside it. If the result's rows need reductions of rows, as in a softmax, a work-item
does a whole row. Any other reduction, and any operand that broadcasting would compute many times,
has to be computed first.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from hetero.arrays.transfers import checked_allocator
from hetero.backends.interface import Shape
from hetero.expressions import writing
from hetero.expressions.operations import (
    ArrayOperation,
    AxisReduction,
    ElementFormula,
    Numbering,
    Rearrangement,
)
from hetero.expressions.writing import ElementAccess, LoopAxis, LoopNest
from hetero.primitives.recipes import Recipe, Routine
from hetero.runtime.memory.storage import Form, Region, dense_form
from hetero.runtime.support.packings import dense_strides

MOST_RESULTS = 4
_MOST_REPEATS = 2**14  # computing more elements again takes longer than a launch of their own
# Several loops in a work-item cannot be cut into parts, so there must be many rows, or short ones.
_FEWEST_ROWS, _LONGEST_OF_FEW_ROWS = 128, 2**12

Indices = tuple[LoopAxis | None, ...]  # for each axis of a term; None where its length is 1


class KernelPlan(NamedTuple):
    run: Routine  # takes the results, and then the expression's regions and numbers
    allocators: tuple[Callable[[], Region], ...] = ()
    in_step: frozenset[int] = frozenset()  # arguments that are read just where the result goes
    needs: tuple[int, ...] = ()  # if there are any, these nodes must be computed, and nothing run


@dataclass(eq=False)
class _Term:
    """A node, or with no `operation`, a region or a number."""

    operation: ArrayOperation | None
    shape: Shape
    number: int = 0
    operands: list["_Term"] = field(default_factory=list)
    parameter: Any = None
    is_free: bool = True


@lru_cache(maxsize=2**14)
def plan_for(key: tuple[Any, ...]) -> KernelPlan:
    """`key` has the device, the form of the destination if there is one, and then each root.

    A node is its operation and its shape, followed by its operands. A region is its form, a number
    its type, and anything that has come before is its place among the nodes and regions.
    """
    device, destination, *entries = key
    terms, leaves, rest = list[_Term](), list[tuple[_Term, Any]](), iter(entries)
    roots = [_parsed(entry, rest, terms, leaves) for entry in rest]
    shape, recipe = roots[0].shape, Recipe(device)
    dtypes = [each.operation.dtype for each in roots if not _is_effect(each) and each.operation]
    results = [recipe.array(destination or dense_form(device, shape, each)) for each in dtypes]
    allocators = () if destination else tuple(checked_allocator(device, shape, e) for e in dtypes)
    for leaf, entry in leaves:
        leaf.parameter = recipe.number() if isinstance(entry, type) else recipe.array(entry)
    if 0 in shape:
        return KernelPlan(recipe.finished(), allocators)
    layout = _Layout(roots[0], terms)
    layout.add_roots(roots, results)
    if layout.needs:
        return KernelPlan(_never, needs=tuple(layout.needs))
    writing.note_launch(recipe, layout.nests, layout.accesses, layout.passed)
    in_step = (place for place, (leaf, _) in enumerate(leaves) if layout.is_in_step(leaf))
    return KernelPlan(recipe.finished(), allocators, frozenset(in_step if destination else ()))


def _never(*arguments: object) -> None:
    raise AssertionError("this plan has needs")


def _parsed(entry: Any, rest: Iterator[Any], terms: list[_Term], leaves: list[Any]) -> _Term:
    if isinstance(entry, int):
        return terms[entry]
    if isinstance(entry, ArrayOperation):
        terms.append(term := _Term(entry, next(rest), len(terms)))
        term.operands = [_parsed(next(rest), rest, terms, leaves) for _ in range(entry.arity)]
        term.is_free = not entry.cost and all(each.is_free for each in term.operands)
        return term
    if isinstance(entry, type):
        term = _Term(None, ())
    else:
        form: Form = entry
        terms.append(term := _Term(None, form[-1], len(terms), is_free=False))
    leaves.append((term, entry))
    return term


def _is_effect(term: _Term) -> bool:
    return isinstance(term.operation, ElementFormula) and term.operation.is_effect


def _is_along_rows(term: _Term) -> bool:
    operation = term.operation
    if not isinstance(operation, AxisReduction) or operation.is_product:
        return False
    shape = term.operands[0].shape
    has_room = math.prod(shape[:-1]) >= _FEWEST_ROWS or math.prod(shape) <= _LONGEST_OF_FEW_ROWS
    return operation.axes == (len(shape) - 1,) and has_room


def _goes_by_rows(root: _Term, terms: list[_Term]) -> bool:
    """Whether the result's rows need reductions of rows that are just as long."""
    if root.shape[-1:] <= (1,) or isinstance(root.operation, AxisReduction):
        return False
    shapes = (*root.shape[:-1], 1), root.shape
    return any(_is_along_rows(e) and (e.shape, e.operands[0].shape) == shapes for e in terms)


class _Layout:
    """Puts each term in the outermost loop that has all of its axes."""

    def __init__(self, root: _Term, terms: list[_Term]) -> None:
        self._indices: Indices = tuple(LoopAxis(each) if each > 1 else None for each in root.shape)
        axes = [each for each in self._indices if each]
        is_serial = isinstance(root.operation, ElementFormula) and root.operation.is_serial
        launched = 0 if is_serial else len(axes) - _goes_by_rows(root, terms)
        self._outer = LoopNest(axes[:launched])
        self.nests = [self._outer]  # the launch comes first
        if axes[launched:]:
            self.nests.append(LoopNest(axes[launched:], keeps_order=True))
        self._last = self.nests[-1]
        self._reductions: list[_Term] = []
        self._names: dict[tuple[_Term, Indices], str] = {}
        self.accesses: list[ElementAccess] = []
        self.passed: dict[str, Any] = {}  # numbers and whole arrays, by their names in the kernel
        self.needs: dict[int, None] = {}

    def add_roots(self, roots: list[_Term], results: list[Any]) -> None:
        stores = [self._access(each, each.strides, self._indices, "") for each in results]
        names = [self._value(each, self._indices, is_root=True) for each in roots]
        for store, name in zip(stores, names, strict=False):
            store.stored = name
            self._last.body.append(store)
        if self._last is not self._outer:
            self._outer.body.append(self._last)

    def is_in_step(self, leaf: _Term) -> bool:
        """Whether each element is read only by the work-item whose result lies at its offset."""
        own = [each for each in self.accesses if each.array is leaf.parameter]
        is_whole = any(each is leaf.parameter for each in self.passed.values())
        is_alike = getattr(leaf.parameter, "dtype", "") == self.accesses[0].array.dtype
        return is_alike and not is_whole and all(e.strides == self.accesses[0].strides for e in own)

    def _access(self, array: Any, strides: Shape, indices: Indices, name: str) -> ElementAccess:
        steps = {axis: stride for axis, stride in zip(indices, strides, strict=True) if axis}
        self.accesses.append(access := ElementAccess(array, steps, name))
        return access

    def _nest_of(self, indices: Indices) -> LoopNest:
        inner = (nest for nest in self.nests[1:] if any(each in indices for each in nest.axes))
        return next(inner, self._outer)

    def _value(self, term: _Term, wanted: Indices, *, is_root: bool = False) -> str:
        """Return the name of the term's element. `wanted` are indices that it is broadcast to."""
        last = wanted[len(wanted) - len(term.shape) :]
        indices = tuple(
            e if length > 1 else None for e, length in zip(last, term.shape, strict=True)
        )
        if (term, indices) not in self._names:
            self._names[term, indices] = name = f"v{len(self._names)}"
            if not is_root and self._is_repeated(term, indices):
                self.needs[term.number] = None
            else:
                self._add(term, indices, name)
        return self._names[term, indices]

    def _is_repeated(self, term: _Term, indices: Indices) -> bool:
        axes = {*self._outer.axes, *self._nest_of(indices).axes}
        repeats = math.prod(each.length for each in axes) - math.prod(term.shape)
        is_work = isinstance(term.operation, ElementFormula) and not term.is_free
        return is_work and repeats > _MOST_REPEATS

    def _add(self, term: _Term, indices: Indices, name: str) -> None:
        body = self._nest_of(indices).body
        match term.operation:
            case None if hasattr(term.parameter, "strides"):
                body.append(self._access(term.parameter, term.parameter.strides, indices, name))
            case None:
                self.passed[name] = term.parameter
            case Numbering():
                body.append(self._access(None, dense_strides(term.shape, 1), indices, name))
            case Rearrangement(axes=axes):
                moved = dict(zip(axes, indices, strict=True))
                inner = tuple(map(moved.get, range(len(term.operands[0].shape))))
                body.append(f"{name} = {self._value(term.operands[0], inner)}")
            case ElementFormula(template=template, wholes=wholes):
                arrays = {f"a{each.number}": each.parameter for each in term.operands[:wholes]}
                self.passed |= arrays
                names = [f"a{each.number}" for each in term.operands[:wholes]]
                names += [self._value(each, indices) for each in term.operands[wholes:]]
                body.append(f"{name} = " * (not _is_effect(term)) + template.format(*names))
            case AxisReduction() as reduction if self._can_loop(term, indices):
                self._add_loop(term, reduction, indices, name)
            case _:
                self.needs[term.number] = None

    def _can_loop(self, term: _Term, indices: Indices) -> bool:
        is_per_item = {each for each in indices if each} == {*self._outer.axes}
        is_alone = not self._reductions and self._last is self._outer
        return is_per_item and (is_alone or all(map(_is_along_rows, [term, *self._reductions])))

    def _add_loop(self, term: _Term, reduction: AxisReduction, indices: Indices, name: str) -> None:
        self._reductions.append(term)
        (operand,) = term.operands
        kept = iter(
            e for k, e in enumerate(indices) if not reduction.keepdims or k not in reduction.axes
        )
        new = {k: LoopAxis(operand.shape[k]) for k in reduction.axes if operand.shape[k] > 1}
        inner = tuple(
            new.get(axis) if axis in reduction.axes else next(kept)
            for axis in range(len(operand.shape))
        )
        self.nests.append(nest := LoopNest([*new.values()]))
        start, update, end = writing.statements_of(reduction, name, self._value(operand, inner))
        nest.body.append(update)
        self._outer.body += [start, nest, end]
