"""Random kernels of array expressions, objects and everyday syntax, against Python itself."""

import enum
import random
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.conformance.harness import assert_like_python, values
from tests.helpers import define

N, LONG = 19, 20
TABLE = np.array([3, -1, 4, 1, -5])


class Mode(enum.Enum):
    ADD = "add"
    SKIP = "skip"
    FLIP = 2


class Span(NamedTuple):
    low: int
    high: int = 4

    @property
    def width(self):
        return self.high - self.low


@dataclass
class Tally:
    total: int
    span: Span

    def add(self, amount):
        self.total += amount
        return self.total


# In each rule, a capital letter in braces stands for an expression or a block of that kind. `I`
# is an integer, `C` a condition, `V` a vector of 3, `M` a 3 by 3 matrix, `R` a row of 20, and `W`
# a window whose length varies. The rules before the first `;` of a kind need no others.
ARRAYS = {
    "I": "x | y | i | 2 ; {V}.sum() | {M}.max() | {R}.min() | ({V} @ {V}) | ({R} @ {R}) | {W}.sum()"
    " | {M}[i % 3, 1] | {R}[{I} % 20] | {R}.argmax() | np.trace({M}) | {W}.argmin() | len({W})"
    " | np.searchsorted(np.sort({V}), {I}) | np.int64(2 * np.median({W})) | ({R} > {I}).sum()"
    " | r[r > {I}].sum() | m[{M} >= m].size | sum(r[r > 0]) | np.einsum('ij,j->', {M}, {V})",
    "C": "i % 3 == 0 | i < 7 ; {I} > {I} | ({V} > 0).any() | np.all({W} < {I}) | {I} in {R}",
    "V": "v | w | a[i, :3] | m[1] | m[:, 2] | r[4:7] ; ({V} + {V}) | ({V} * {I}) | ({M} @ {V})"
    " | {M}.sum(axis=0) | np.cross({V}, {V}) | np.array([{I}, {I}, 1]) | {V}[::-1] | np.sort({V})"
    " | np.where({V} > 0, {V}, {I}) | {M}[{I} % 3] | {R}[[i, 0, -2]] | ({V} if {C} else {V})",
    "M": "m | b[i] | b[i - 1].T ; ({M} - {V}) | ({M} @ {M}) | np.outer({V}, {V}) | {M}.T"
    " | np.eye(3, dtype=int) | {R}[:9].reshape(3, 3) | np.stack(({V}, {V}, {V})) | abs({M})",
    "R": "r | a[i] | a[i - 1] | own[i] ; ({R} + {R}) | ({R} - {I}) | np.maximum({R}, 0)"
    " | {R}[::-1] | np.where({R} > {I}, {R}, 1) | np.cumsum({R}) | np.roll({R}, i)",
    "W": "a[i, max(i - 1, 0) : i + 2] | r[: i + 1] | r[i:] ; ({W} * {I}) | {R}[i : i + 4]",
    "S": "x = np.int64({I}) | y += {I} | v = np.array({V}) | w = np.array({V}) | m = np.array({M})"
    " | r = np.array({R}) | v += {V} | m *= {I} | r -= {R} | v[{I} % 3] = {I} | m[i % 3] = +{V}"
    " | m[:, 0] += {V} | r[{I} % 20] += 1 | r[1:] = r[:-1] | r[r < 0] = {I} | own[i] = +{R}"
    " | own[i, i : i + 3] += {I} | own[i, :3] = {V} | v, w = w, v | m.T[1:] = {V}"
    " ; if {C}:{B} | if {C}:{B}\nelse:{B} | for _ in range(i % 3):{B} | for x in {V}.copy():{B}",
    "start": "x, y, v, w = a[i, 0], a[i, 1], a[i, 2:5].copy(), np.zeros(3, int)\n"
    "m, r = b[i] + 1, a[i] * 2",
    "end": "out[i] = np.concatenate((np.array([x, y]), v, w, m.ravel(), r))",
}
SYNTAX = {
    "I": "x | y | i | 2 | tally.total | span.width | items[1] | TABLE[i % 5] ; ({I} + {I})"
    " | sum(e * {I} for e in {G}) | max((e + {I} for e in {G}), default={I}) | tally.add({I})"
    " | (lambda p, q={I}: p - q + y)({I}) | partial(shift, by={I})({I}) | items[{I} % 3]"
    " | [{I} * k for k in (1, 2)][i % 2] | ({I} if {C} else {I}) | int({I}).bit_count()"
    " | min({P}, {P}, key=lambda p: p.width).low | sorted([{I}, {I}, 0])[1] | bump({I})"
    " | replace(tally, total={I}).add(1) | same.add(1) | {P}[i % 2] | len(items[1:] + [{I}])",
    "C": "i % 3 == 0 | i < 7 | mode is Mode.ADD | mode != Mode.FLIP ; {I} in ({I}, 2, 3)"
    " | {I} not in range(-9, {I} % 9) | any(e > {I} for e in {G}) | all(e % 7 for e in {G})"
    " | {I} in TABLE | {P} == {P} | {P} < {P} | ({C} and {C}) | (not {C} or {C})",
    "G": "a[i] | TABLE | range(i % 4) | span ; (e for e in {G} if e > 0) | [{I}, {I}] | odd({G})"
    " | (j * k for j, k in enumerate(a[i])) | (j - k for j in range(2) for k in a[i, j:3])",
    "P": "span | tally.span ; Span({I}) | Span(high={I}, low={I}) | {P}._replace(low={I})",
    "S": "x = {I} | y += {I} | span = {P} | tally.span = {P} | tally.total -= {I} | x, y = {P}"
    " | items[{I} % 3] = {I} | items = [{I}, x, y] | same.add({I}) | own[i, i] = {I}"
    " | mode = Mode.SKIP if {C} else Mode.FLIP | items.reverse()"
    " ; if {C}:{B} | if (x := {I}) > 0:{B}\nelse:{B} | for x in tuple(span):{B}"
    " | for _ in range(i % 3):{B}\n    if {C}: break | for y in odd(a[i, :i]):{B}"
    " | match mode, {I} % 3:\n  case Mode.ADD, 0|1:{B}\n  case (_, y) if {C}:{B}"
    " | match {P}:\n  case Span(low=2):{B}\n  case Span(x, y):{B}",
    "start": "def shift(p, by):\n    return p + by * x\n"
    "def odd(items):\n    for e in items:\n        if e % 2: yield e + y\n"
    "def bump(by):\n    nonlocal y\n    y += by\n    return y\n"
    "x, y, items, span, mode = a[i, 0], a[i, 1], [i, 1, 2], Span(i), (Mode.ADD, Mode.SKIP)[i % 2]\n"
    "same = tally = Tally(0, Span(1, i))",
    "end": "out[i, :11] = x, y, *items, *span, tally.total, *tally.span, mode is Mode.FLIP",
}
NAMES = {each.__name__: each for each in (Mode, Span, Tally, replace, partial)} | {"TABLE": TABLE}


def expanded(rules, choose, kind, depth):
    if kind == "B":
        lines = [expanded(rules, choose, "S", depth) for _ in range(choose((1, 2)))]
        return ("\n" + "\n".join(lines)).replace("\n", "\n    ")
    simple, others = (each.split(" | ") for each in rules[kind].split(" ; "))
    first, *parts = choose(simple + others * 2 if depth > 0 else simple).split("{")
    inner = 2 if kind == "S" else depth - 1
    depths = {"B": depth - 1}
    return first + "".join(
        expanded(rules, choose, each[0], depths.get(each[0], inner)) + each[2:] for each in parts
    )


def check(rules, seed):
    choose = random.Random(seed).choice
    lines = [rules["start"], *(expanded(rules, choose, "S", depth) for depth in (1, 0, 2))]
    body = "\n".join(["", "i = ht.global_id()", *lines, rules["end"]]).replace("\n", "\n    ")
    note(text := f"def generated(out, own, a, b):{body}\n")
    a, own = values(int, (2, N, LONG), -9, 9, seed)
    arguments = np.zeros((N, 37), int), own, a, values(int, (N, 3, 3), -3, 4, seed)
    assert_like_python(define(text, **NAMES), (N,), *arguments, rtol=0)


few = settings(max_examples=settings().max_examples // 4)


@few
@given(seed=st.integers(0, 2**32))
def test_generated_array_programs(hetero_device, seed):
    check(ARRAYS, seed)


@few
@given(seed=st.integers(0, 2**32))
def test_generated_objects_and_syntax(hetero_device, seed):
    check(SYNTAX, seed)
