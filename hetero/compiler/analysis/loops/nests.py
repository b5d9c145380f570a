"""Collapses a perfect nest of loops into one loop, which does the same rounds in the same order.

    for y in range(h):            for k in range(h * w):
        for x in range(w):   →        y, x = divmod(k, w)
            t += a[y, x]              t += a[y, x]

That is slower in one thread. But threads can share the long loop, however short `w` is.
"""

from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from hetero.compiler.analysis.integers.symbolic import Formula, formula
from hetero.compiler.analysis.loops.sources import STATE, Sources, mutables_in
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Rewriter, freeze
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import clone, escaping_labels, target, walk, with_bodies, with_operands


def coalesced(body: ir.Body) -> ir.Body:
    """Let an inner loop update its outer loop's variable, and not a copy that is copied back."""
    uses = Counter(e for each in walk(body) for e in (*operands(each), target(each)))
    same: dict[ir.Variable, ir.Variable] = {}
    copies: set[ir.Statement] = set()
    for loop in (each for each in walk(body) if isinstance(each, ir.For)):
        places = [place for place, each in enumerate(loop.body) if isinstance(each, ir.For)]
        if len(places) != 1 or escaping_labels(loop.body):
            continue
        own, parts = mutables_in(loop.body), (loop.body[: places[0]], loop.body[places[0] + 1 :])
        going_in, coming_out = (_moves(each, uses) for each in parts)
        for (outer, inner), statements in going_in.items():
            if (inner, outer) in coming_out and own[outer] == 2 and own[inner] == uses[inner]:
                around = mutables_in((*parts[0], *parts[1]))[inner]
                if around == 2:
                    same[inner] = same.get(outer, outer)
                    copies.update(statements, coming_out[inner, outer])

    def rewritten(statements: ir.Body) -> ir.Body:
        kept = (with_bodies(each, rewritten) for each in statements if each not in copies)
        return tuple(_renamed(each, same) for each in kept)

    return rewritten(body) if same else body


def _moves(
    body: ir.Body, uses: Counter[ir.Atom | None]
) -> dict[tuple[Any, Any], tuple[ir.Assign, ir.Assign]]:
    """The pairs of statements that only copy one mutable variable to another."""
    copies = [each for each in body if isinstance(each, ir.Assign) and each.operation == "copy"]
    reads: dict[ir.Atom, ir.Assign]
    reads = {e.target: e for e in copies if e.operands[0].mutable and uses[e.target] == 2}
    pairs = ((reads.get(each.operands[0]), each) for each in copies if each.target.mutable)
    return {(read.operands[0], write.target): (read, write) for read, write in pairs if read}


def _renamed(statement: ir.Statement, names: dict[Any, ir.Variable]) -> ir.Statement:
    if isinstance(statement, ir.Assign) and statement.target in names:
        statement = replace(statement, target=names[statement.target])
    return with_operands(statement, lambda atom: names.get(atom, atom))


def nest_of(loop: ir.For, sources: Sources) -> list[ir.For]:
    """Return the loop, and those inside it that can be collapsed with it, the outermost first.

    Each must be the last statement of the one before, and have a length that the launch fixes.
    """
    *before, inner = loop.body
    if not (
        isinstance(inner, ir.For) and all(_is_regular(each, sources) for each in (loop, inner))
    ):
        return [loop]
    is_pure = all(
        (isinstance(each, ir.Assign) and not any(one.mutable for one in _atoms(each)))
        or sources.is_constant_load(each)
        for each in before
    )
    return [loop, *nest_of(inner, sources)] if is_pure else [loop]


class Jammable(NamedTuple):
    """The three parts of an outer loop's body."""

    head: ir.Body
    inner: ir.For
    tail: ir.Body


def jammable(loop: ir.For, sources: Sources) -> Jammable | None:
    """Take the body apart, if several rounds may run their inner loops as one and share a load.

    The head and the inner loop only compute, and do not depend on an earlier round.
    """
    inners = [each for each in walk(loop.body) if isinstance(each, ir.Repeating)]
    if len(inners) != 1 or not isinstance(inner := inners[0], ir.For) or inner not in loop.body:
        return None
    place, shared = loop.body.index(inner), set(sources.outside(loop))
    changing = shared & set(map(target, walk(loop.body)))
    early = [e for e in loop.body[:place] if isinstance(e, ir.Assign) and e.operands[0] in changing]
    head = tuple(each for each in loop.body[:place] if each not in early)
    forbidden = changing | {each.target for each in early}
    is_pure = all(
        (isinstance(each, ir.Assign | ir.If | ir.For) or sources.is_constant_load(each))
        and forbidden.isdisjoint([*operands(each), target(each)])
        for each in walk((*head, inner))
    )
    is_regular = _is_regular(loop, sources) and not sources.of(inner.start, inner.stop)
    loads = (sources.of(each.target) for each in inner.body if isinstance(each, ir.Load))
    has_gain = any(inner.target in each and not each & {loop.target, STATE} for each in loads)
    parts = Jammable(head, inner, (*early, *loop.body[place + 1 :]))
    return parts if is_pure and is_regular and has_gain else None


class Collapsing(Rewriter):
    """Collapses every nest. That is right only if none of `conditions` is negative."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self._sources = sources
        self.conditions: list[Formula] = []
        self.nests: dict[ir.Variable, list[ir.For]] = {}  # by the counter of the new loop

    def rewrite(self, statement: ir.Statement) -> None:
        nest = nest_of(statement, self._sources) if isinstance(statement, ir.For) else []
        if len(nest) < 2:
            super().rewrite(statement)
            return
        lengths, product = list(map(self._length, nest)), formula(1)
        for loop in nest:
            length = _length_of(loop, self._sources)
            assert length is not None
            product *= length
            self.conditions.append(length)
        self.conditions.append(-product + INT32.highest)
        times = partial(self.emit, "multiply", cannot_wrap=True)
        type, position = nest[0].target.type, self.position
        flat, stop = ir.Variable("round", type), self.convert(reduce(times, lengths), type)
        with self.into() as draft:
            self._unravel(flat, nest, lengths)
            self.draft += [each for loop in nest[:-1] for each in loop.body[:-1]]
            self.draft += self.run(nest[-1].body)
        whole = ir.For(flat, ir.Constant(0, type), stop, 1, freeze(draft), position=position)
        self.draft.append(replace(whole, may_reorder=all(each.may_reorder for each in nest)))
        self.nests[flat] = nest

    def _length(self, loop: ir.For) -> ir.Atom:
        names: dict[ir.Atom, ir.Atom] = {}
        self.draft += clone(self._sources.slice([loop.start, loop.stop]), names)
        ends = (self.convert(names.get(each, each), INT32) for each in (loop.stop, loop.start))
        return self.emit("subtract", *ends, cannot_wrap=True)

    def _unravel(self, flat: ir.Atom, nest: list[ir.For], lengths: list[ir.Atom]) -> None:
        unsigned = INT32._replace(kind="u")
        flat = self.convert(flat, unsigned)
        for loop, length in reversed(list(zip(nest, lengths, strict=True))):
            own, length = flat, self.convert(length, unsigned)
            if loop is not nest[0]:
                own, flat = self.emit("rest", flat, length), self.emit("quotient", flat, length)
            names: dict[ir.Atom, ir.Atom] = {}
            self.draft += clone(self._sources.slice([loop.start]), names)
            own, start = self.convert(own, loop.target.type), names.get(loop.start, loop.start)
            self.assign(loop.target, self.emit("add", own, start, cannot_wrap=True))


def _atoms(statement: ir.Assign) -> tuple[ir.Atom, ...]:
    return statement.target, *statement.operands


def _length_of(loop: ir.For, sources: Sources) -> Formula | None:
    start, stop = map(sources.polynomial, (loop.start, loop.stop))
    return None if start is None or stop is None else stop - start


def _is_regular(loop: ir.For, sources: Sources) -> bool:
    is_whole = loop.step == 1 and not escaping_labels(loop.body)
    return is_whole and _length_of(loop, sources) is not None
