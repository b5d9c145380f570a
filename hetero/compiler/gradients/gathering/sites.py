"""Finds the atomic adds of an adjoint that can be turned round, into gathers.

A *site* adds to `a_gradient[i + 1, k]`, say. It can be turned round if an element's position tells
which work-item adds to it, and in which round: here `i` is the first index less one, and `k` is the
second. Ids and counters that it does not tell become loops of the gather.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from hetero.compiler.gradients.form.functional import FoldLoop, Path, with_paths
from hetero.compiler.gradients.form.indices import IndexReader, LinearIndex, Terms
from hetero.compiler.gradients.interface import Equalities
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import INT64


class SolvedAxis(NamedTuple):
    """The index on this axis is `sign * variable + rest`."""

    variable: ir.Atom
    sign: int
    rest: Terms


class GatherSite(NamedTuple):
    statement: ir.Atomic
    path: Path
    solved: dict[int, SolvedAxis]
    guessed: tuple[int, ...]  # the solved axes on which that holds only away from the edges
    fixed: dict[int, Terms]  # the other axes, whose indices are the same in all work-items

    @property
    def loops(self) -> list[FoldLoop]:
        return [each for each in self.path if isinstance(each, FoldLoop)]

    @property
    def counters(self) -> set[ir.Atom | None]:
        """The ids and counters in its indices, among other things."""
        return {*self.variables, *(key for each in self.solved.values() for key, _ in each.rest)}

    @property
    def variables(self) -> tuple[ir.Atom, ...]:
        return tuple(each.variable for each in self.solved.values())


def gather_sites(
    body: ir.Body, reader: IndexReader, ids: Collection[ir.Atom], buffers: Collection[ir.Buffer]
) -> Iterator[GatherSite]:
    for statement, path in with_paths(body):
        if isinstance(statement, ir.Atomic) and statement.buffer in buffers:
            loops = (each for each in path if isinstance(each, FoldLoop))
            counters = {each.counter: each.step for each in loops if _is_regular(each, reader)}
            if site := _solved(statement, path, reader, dict.fromkeys(ids, 1) | counters):
                yield site


def _is_regular(loop: FoldLoop, reader: IndexReader) -> bool:
    """Whether all work-items run the same rounds of it."""
    is_whole = loop.stop is not None and loop.goes_on is None and loop.counter.type == INT64
    return is_whole and reader.is_fixed(loop.start) and reader.is_fixed(loop.stop)


def _solved(
    statement: ir.Atomic, path: Path, reader: IndexReader, steps: dict[ir.Atom, int]
) -> GatherSite | None:
    """`steps` has the ids and then the counters, each with its step."""
    site = GatherSite(statement, path, {}, (), {})
    varying: dict[int, LinearIndex] = {}
    for axis, index in enumerate(statement.indices):
        if reader.is_fixed(index):
            check = reader.definers.get(index)
            site.fixed[axis] = reader.linear(check.index if isinstance(check, ir.Index) else index)[
                0
            ]
        else:
            varying[axis] = reader.linear(index)
    uses = Counter(key for each in varying.values() for key, _ in each.terms)
    if not all(key in steps or reader.is_fixed(key) for key in uses):
        return None
    for axis, (terms, is_exact) in varying.items():
        weights = dict(terms)
        fits = (e for e in steps if abs(weights.get(e, 0)) == uses[e] == steps[e] == 1)
        if (variable := next(fits, None)) is None:
            return None
        rest = tuple(each for each in terms if each[0] is not variable)
        site.solved[axis] = SolvedAxis(variable, weights[variable], rest)
        site = site._replace(guessed=site.guessed + (axis,) * (not is_exact))
    return site


def filling_site(
    body: ir.Body, reader: IndexReader, axes: Sequence[ir.Axis], buffer: ir.Buffer
) -> tuple[ir.Statement, Equalities] | None:
    """The first access of an array, if it reaches each element once when some lengths agree."""
    visits = (each for each in with_paths(body) if getattr(each[0], "buffer", None) is buffer)
    statement, path = next(visits, (None, ()))
    lengths: dict[ir.Atom | None, ir.Atom | None] = {each.id: each.size for each in axes}
    for loop in path:
        if not (isinstance(loop, FoldLoop) and _is_regular(loop, reader) and loop.step == 1):
            return None
        lengths[loop.counter] = loop.stop if loop.start == integer(0) else None
    if not isinstance(statement, ir.Atomic):
        return None
    pairs: list[Any] = []
    for (terms, is_exact), length in zip(
        map(reader.linear, statement.indices), buffer.shape, strict=True
    ):
        if not (is_exact and len(terms) == 1 and terms[0][1] == 1):
            return None
        pairs.append((_size_named(lengths.pop(terms[0][0], None)), _size_named(length)))
    pairs += [(_size_named(each), 1) for each in lengths.values()]
    return None if any(None in each for each in pairs) else (statement, tuple(pairs))


def _size_named(length: ir.Atom | None) -> str | int | None:
    if isinstance(length, ir.Constant):
        return int(length.value)
    return length.key if isinstance(length, ir.Input) and length.rank else None
