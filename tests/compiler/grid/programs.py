"""Makes random kernels of each kind, with arguments at awkward sizes, and checks their results."""

import textwrap
from typing import NamedTuple

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.scheduling.grid_schedules import RoundPool, Teams, Tiles, Transposition
from tests import oracle
from tests.helpers import define


class Case(NamedTuple):
    text: str
    shape: tuple
    arguments: list
    precision: str
    loops: tuple  # the schedule

    def check(self, force):
        """Compare every array with plain Python's, bit for bit, or else the exception."""
        force(self.loops)
        function = define(self.text)
        launch = ht.kernel(precision=self.precision)(function)[self.shape]
        expected, actual = ([np.copy(each, "K") for each in self.arguments] for _ in range(2))
        told = str(launch.explain(*actual))
        assert str(self.loops)[:8] in told, f"{told}\n{self.text}"
        with np.errstate(all="ignore"):
            oracle.run(function, self.shape, *expected)
        launch(*actual)
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"{self.loops}\n{self.text}", strict=True)
            if self.precision == "exact" and ours.dtype.kind == "f":
                assert (np.signbit(ours) == np.signbit(theirs))[ours == ours].all(), self.text


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


class Maker:
    def __init__(self, seed, has_float64=True):
        self.generator = np.random.default_rng(seed)
        self.precision = self.pick("exact", "exact", "fast")
        self.dtype = self.pick("f4", "f4", "f8" if has_float64 else "f4", "i4", "i8")

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def array(self, *shape, has_nan=False):
        """Its sums depend on their order, unless the precision allows any order."""
        values = self.generator.integers(-4, 5, shape).astype(self.dtype)
        if self.dtype[0] == "f" and self.precision == "exact":
            values *= self.generator.choice([1, 1, -1, 0.1, 1e3], shape).astype(self.dtype)
            values[self.generator.random(shape) < 0.01 * has_nan] = np.nan
        return np.asarray(values, order=self.pick("C", "C", "F"))

    def case(self, parameters, lines, shape, arguments, loops):
        body = textwrap.indent("\n".join(lines), "    ")
        return Case(f"def made({parameters}):\n{body}", shape, arguments, self.precision, loops)


# Each is a round that updates `t`, or `t` and the int `w`, from the element `x` and the counter
# `p`.
SUMS = [
    "t += x",
    "t -= x * v[p]",
    "if x > 0: t += x",
    "if v[p] > 0:\n    t += abs(x)\nelse:\n    t -= v[p]",
    "if x < 0: continue\nt += x\nw += 1",
    "w += int(x > 1)",
    "w ^= p * int(x > 0)",
]
SELECTIONS = [
    "t = max(t, x)",
    "t = max(x, t)",
    "t = min(t, x + v[p])",
    "t = np.maximum(t, x)",
    "t = np.fmin(t, x)",
    "if x > t: t, w = x, p",
    "if x <= t: t, w = x, p",
    "if v[p] > 0 and x > t: t, w = x, p",
    "if x > t: w = p\nt = max(t, x)",
    "if x > 3: w = p",
    "t = x",
    "if x >= t: w = p if x > t else -p\nt = max(t, x)",
    "w = 1 if x > t else 2\nt = x",
    "seen = seen or x > 3",
    "seen = seen and x > -4",
    "seen = x > 3 or not seen",
]
CHAINS = ["t = x - t", "if t > x: w += 1\nt = x", "if w < 3 and x > 0: w, t = w + 1, t + v[p]"]
STORES = ["", "", "", "out[ITEM, p] = t", "out[ITEM, p] += x", "if t > 0: out[ITEM, p] = x + t"]
GUARDS = ["", "", "if v[0] < 9:", "if i % 3:", "if a[ITEM, 0] > 0:"]


def _loop(maker, rounds, element, *, may_store_late=True):
    update = maker.pick(*maker.pick(SUMS, SUMS, SELECTIONS, SELECTIONS, CHAINS))
    store = maker.pick(*(each for each in STORES if may_store_late or "t" not in each[6:]))
    body = "\n".join(filter(None, [f"x = {element}", update, store]))
    lines = f"for p in range({rounds}):\n{textwrap.indent(body, '    ')}"
    guard = maker.pick(*GUARDS)
    return f"{guard}\n{textwrap.indent(lines, '    ')}" if guard else lines


def _between(maker):
    return maker.pick("", "", "t = -t", "if w == 1: return", "totals[ITEM] = t\nt = totals[ITEM]")


def long_loops(maker):
    length, count = maker.pick(1, 5, 37, 64, 131), maker.pick(1, 3, 9)
    shape = maker.pick((count,), (count,), (2, count))
    ids = "ITEM = ht.global_id()"
    lines = [ids, "t, w, seen = a[ITEM, 0], 0, v[0] > 0"]
    for _ in range(maker.pick(1, 1, 2, 3)):
        rounds = maker.pick(*["len(v)"] * 4, "1, len(v)", "len(v) - 1, -1, -1", "0, len(v), 3")
        lines += [_loop(maker, rounds, "a[ITEM, p]"), _between(maker)]
    if maker.pick(False, False, True):
        lines[2:] = [
            "for _ in range(len(totals) // 4 + 1):",
            textwrap.indent("\n".join(lines[2:]).replace("return", "w = 2"), "    "),
        ]
        is_inner = True
    else:
        is_inner = False
    lines = [
        e.replace("ITEM", ", ".join("ji"[-len(shape) :]))
        for e in [*lines, "totals[ITEM] += t", "places[ITEM] = 2 * w + seen"]
    ]
    arguments = [maker.array(*shape), np.zeros(shape, np.int64), maker.array(*shape, length)]
    arguments += [maker.array(*shape, length, has_nan=True), maker.array(length)]
    teams = Teams(
        tuple(map(int, maker.generator.permutation(len(shape)))),
        *maker.pick((1, 32), (2, 4), (4, 8), (8, 2)),
        batch=maker.pick(2, 4, 8),
        is_across=maker.pick(False, True),
        is_inner=is_inner,
        parts=maker.pick(1, 2, 4),
    )
    return maker.case("totals, places, out, a, v", lines, shape, arguments, teams)


def running_results(maker):
    shape, length = (maker.pick(1, 3, 9),), maker.pick(5, 64, 131, 300)
    update = maker.pick(*SUMS[:4], *SELECTIONS[:1], *SELECTIONS[3:8]).replace("\n", "\n    ")
    rounds = maker.pick("len(v)", "1, len(v)", "len(v) - 1, -1, -1")
    lines = ["i = ht.global_id()", "t, w = a[i, 0], 0", f"for p in range({rounds}):"]
    lines += [
        "    x = a[i, p]",
        f"    {update}",
        "    out[i, p] = t",
        "totals[i], places[i] = t, w",
    ]
    arguments = [maker.array(*shape), np.zeros(shape, np.int64), maker.array(*shape, length)]
    arguments += [maker.array(*shape, length, has_nan=True), maker.array(length)]
    teams = Teams(
        (0,), *maker.pick((1, 8), (4, 2)), 4, maker.pick(False, True), False, maker.pick(2, 8)
    )
    return maker.case("totals, places, out, a, v", lines, shape, arguments, teams)


ENDINGS = [
    "if x > limit:\n    w = p\n    break",
    "if x > limit:\n    places[i] = p\n    return",
    "if not x <= limit: break",
    "if v[p] > 0 and x > limit:\n    out[i, 0] = x\n    break",
    "if x < 0: continue\nif x > limit: break\nif x == -limit: return",
    "if x > limit or p == 70:\n    t = -t\n    break",
]


def searches(maker, longest=1100):
    count, length = maker.pick(1, 3, 5), maker.pick(5, 37, 131, longest)
    passing = maker.pick("", "", *SUMS[:3], *SELECTIONS[:6], "out[i, p] = x")
    ending = maker.pick(*ENDINGS).replace("out[i, 0]", "totals[i]")
    body = "\n".join(
        ["x = a[i, p]", *filter(None, maker.pick([passing, ending], [ending, passing]))]
    )
    lines = ["i = ht.global_id()", "t, w, limit = a[i, 0], 0, 20"]
    lines += [f"for p in range({maker.pick('len(v)', '2, len(v)', 'i, len(v) - 1')}):"]
    lines += [textwrap.indent(body, "    "), maker.pick("", "else: w = -7")]
    lines += ["totals[i] += t", "places[i] = w"]
    a = np.ascontiguousarray(maker.array(count, length, has_nan=length < longest).clip(-9, 9))
    for row in a[maker.pick(0, 1) :]:
        row[maker.generator.integers(maker.pick(0, length * 15 // 16), length, 2)] = 30
    arguments = [maker.array(count), np.zeros(count, np.int64), np.zeros_like(a), a]
    teams = Teams((0,), *maker.pick((1, 32), (4, 8)), 4, False, False, maker.pick(1, 2))
    parameters = "totals, places, out, a, v"
    return maker.case(parameters, lines, (count,), [*arguments, maker.array(length)], teams)


def nested_loops(maker):
    count, length, depth = maker.pick(3, 9), maker.pick(5, 37, 70), maker.pick(1, 4, 11)
    term = maker.pick("x += abs(a[i, q] - b[p, q])", "if a[i, q] > 0: x += b[p, q]")
    update = maker.pick(*SUMS[:3], *SELECTIONS[:8]).replace("\n", "\n    ")
    lines = ["i = ht.global_id()", "t, w = a[i, 0], 0", "for p in range(len(v)):", "    x = v[p]"]
    lines += [
        f"    for q in range({maker.pick('', '1, ', 'p % 3, ')}a.shape[1]):",
        f"        {term}",
    ]
    lines += [f"    {update}", "totals[i], places[i] = t, w"]
    arguments = [maker.array(count), np.zeros(count, np.int64), maker.array(count, depth)]
    arguments += [maker.array(length, depth), maker.array(length)]
    teams = Teams((0,), 4, 4, 4, True, False, maker.pick(1, 2), is_jammed=True)
    return maker.case("totals, places, a, b, v", lines, (count,), arguments, teams)


def tallies(maker):
    count, length = maker.pick(1, 5), maker.pick(37, 131)
    lines = ["i = ht.global_id()", "for p in range(keys.shape[1]):"]
    lines += [
        "    " + maker.pick("", "if p % 3: ") + f"counts[i, keys[i, p]] += {maker.pick(1, 'p')}"
    ]
    keys = maker.generator.integers(-7, 7, (count, length))
    counts = np.ones((count, 7), maker.pick("i4", "i8") if maker.dtype == "f8" else "i4")
    teams = Teams((0,), 2, 8, 4, False, False, maker.pick(1, 2))
    return maker.case("counts, keys", lines, (count,), [counts, keys], teams)


def uneven_loops(maker):
    count = maker.pick(1, 7, 40)
    lengths = maker.generator.choice([0, 1, 3, 20, maker.pick(5, 150)], count)
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(maker.pick("i4", "i8"))
    total = int(starts[-1]) + 1
    rounds = maker.pick(*["starts[i], starts[i + 1]"] * 3, "starts[i + 1] - 1, starts[i] - 1, -1")
    element = maker.pick(
        "a[0, p]", "a[0, columns[p]]", "a[0, p] + totals[count]", "a[0, p] - first"
    )
    is_pool = maker.pick(True, True, False)
    lines = [
        "i = ht.global_id()",
        "count = len(starts) - 1",
        "first = v[i % len(v)]",
        "t, w, seen = first, 0, first > 0",
    ]
    for _ in range(maker.pick(1, 1, 2)):
        lines += [
            _loop(
                maker, rounds, element.replace("totals[count]", "v[0]"), may_store_late=not is_pool
            )
        ]
    text = "\n".join([*lines, "totals[i], places[i] = t, 2 * w + seen"])
    text = (
        text.replace("out[ITEM, p] +=", "out[p] =")
        .replace("out[ITEM, p]", "out[p]")
        .replace("ITEM", "0")
    )
    columns = maker.generator.integers(maker.pick(0, 0, -1), total, total).astype("i4")
    arguments = [maker.array(count), np.zeros(count, np.int64), maker.array(total), starts, columns]
    arguments += [maker.array(1, total, has_nan=True), maker.array(total)]
    loops = RoundPool((0,), maker.pick(4, 32), 32, maker.pick(1, 2))
    loops = loops if is_pool else Teams((0,), 4, 8, 4, False, False, maker.pick(1, 2))
    return maker.case(
        "totals, places, out, starts, columns, a, v", [text], (count,), arguments, loops
    )


PAIRS = [
    "t += x * y",
    "t += abs(x - y)",
    "t = min(t, x + y)",
    "if x > y: t += x",
    "t += x * y\nu += x * x",
    "if x * y > t: t, u = x * y, u + 1",
    "t += x * v[p] * y",
    "w += int(x == y)",
    "if x > 0: t += x * b[BATCH j, p]",
]
ENDS = ["t", "t + u", "max(t, u) + v[0]", "t if i > j else u", "out[BATCH i, j] + t"]


def shared_loads(maker):
    rows, columns, depth = maker.pick(3, 8, 21), maker.pick(2, 12, 19), maker.pick(3, 8, 19, 33)
    batch = maker.pick((), (), (2,))
    guard = maker.pick("", "", "", "if j <= i:", "if i < 7 and j > 2:", "if a[BATCH i, 0] > 0:")
    varying = [] if guard else ["min(i + 1, len(v))", "j, len(v)", "i // 2, min(i + j, len(v))"]
    lines = [
        "BATCH i, j = ht.global_id()",
        f"t = u = {maker.pick('v[0]', 'a[BATCH i, 0]', 'out[BATCH i, j]')}",
        "w = 0",
    ]
    for _ in range(maker.pick(1, 1, 1, 2)):
        body = f"x, y = a[BATCH i, p], b[BATCH j, p]\n{maker.pick(*PAIRS)}"
        rounds = maker.pick(*["len(v)"] * 3, "1, len(v)", "len(v) - 1, -1, -2", *varying)
        loop = f"for p in range({rounds}):\n{textwrap.indent(body, '    ')}"
        outer = maker.pick(
            "", "", "", "for q in range(len(v) // 8):", "for q in range(b.shape[-2]):"
        )
        lines.append(
            f"{outer}\n{textwrap.indent(loop, '    ')}" if outer and columns < 13 else loop
        )
    lines += [f"out[BATCH i, j] = {maker.pick(*ENDS)}", "counts[BATCH i, j] = w"]
    if guard:
        lines[2:] = [guard, textwrap.indent("\n".join(lines[2:]), "    ")]
        lines += maker.pick([], ["else: out[BATCH i, j] = 5"], ["counts[BATCH i, j] += 1"])
    lines = [each.replace("BATCH ", "n, " * len(batch)) for each in lines]
    shape = (*batch, rows, columns)
    arguments = [maker.array(*shape), np.zeros(shape, np.int64), maker.array(*batch, rows, depth)]
    arguments += [maker.array(*batch, columns, depth), maker.array(depth)]
    first, second = maker.pick((-2, -1), (-1, -2))
    tiles = Tiles(
        (len(shape) + first,),
        (len(shape) + second,),
        maker.pick((2, 2), (4, 2), (1, 16)),
        maker.pick((1, 1), (2, 4), (4, 4), (8, 1)),
        depth=maker.pick(2, 4, 8),
        has_runs=(shape[first] % 4 == 0, shape[second] % 4 == 0),
        parts=maker.pick(1, 2, 4),
    )
    return maker.case("out, counts, a, b, v", lines, shape, arguments, tiles)


def permuted_axes(maker):
    shape = tuple(maker.pick(1, 4, 7, 12, 17) for _ in range(maker.pick(2, 2, 3)))
    order = [int(each) for each in maker.generator.permutation(len(shape))]
    ids, permuted = (", ".join("ijk"[each] for each in axes) for axes in (sorted(order), order))
    value = maker.pick("x", "x + b[ids]", "x if i > 2 else b[ids]", "out[ids] - x")
    store = maker.pick("{}", "{}", "if x > 0: {}").format(f"out[ids] = {value}")
    lines = [f"x = a[{permuted}]", store.replace("ids", ids)]
    if guard := maker.pick("", "", "if i < 6 and j > 1:", "if i != j:"):
        lines = [guard, textwrap.indent("\n".join(lines), "    ")]
    lines.insert(0, f"{ids} = ht.global_id()")
    a = np.ascontiguousarray(maker.array(*(shape[each] for each in order)))
    others = [each for each in range(len(shape)) if each != order[-1]]
    rows, columns = (order[-1],), tuple(others[maker.pick(0, -1) :])
    has_runs = shape[rows[-1]] % 4 == 0, shape[columns[-1]] % 4 == 0
    tile = Transposition(
        rows, columns, maker.pick((8, 8), (4, 16), (32, 4)), maker.pick(4, 16), has_runs
    )
    return maker.case(
        "out, a, b", lines, shape, [maker.array(*shape), a, maker.array(*shape)], tile
    )
