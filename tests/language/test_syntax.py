"""Everyday syntax, and the messages of `raise` and `assert`."""

import functools
import itertools
import math
import operator

import numba
import numba.extending
import numpy as np
import pytest

import hetero as ht
from tests.conformance.harness import assert_like_python, values
from tests.helpers import define, needs_cuda_compiler

N = 12
NAMES = {"functools": functools, "itertools": itertools, "operator": operator}

# `x` is an int, and `row` has 20 of them. One kernel computes all the lines of a group.
GROUPS = {
    "membership": """
        x in (1, 2, i); x not in [i, -i]; i in {3, 5}; x in range(-40, 40, 3); i in row
        (i, 1) in [(2, 1), (3, 1)]; row is None; (None if i else 1) is not None; x == None
    """,
    "comprehensions": """
        [k * x for k in range(4)][i % 4]; sum([j * k for j in (1, i) for k in (x, 2) if j])
        len([0] * 3 + [x]); sorted([x, i, 0], reverse=True)[1]; sorted((x, i), key=abs)[0]
        [[j - k for j in (x, i)] for k in (1, 2)][1][0]; (1, 2, i).index(i); [x, i, 3].count(3)
    """,
    "generators": """
        sum(e * e for e in row if e > 0); min(abs(e - x) for e in row); any(e == i for e in row)
        all(e < 45 for e in row[i:]); math.prod(k + 1 for k in range(i)); sum(row, 7); max(row)
        max((e for e in row if e < -45), default=9); sum(a * b for a, b in zip(row, row[1:]))
        max(range(20), key=lambda k: row[k]); sum(k for k, e in enumerate(row) if e > x)
        sum(j * k for j in range(i) for k in range(j)); sum(map(abs, filter(None, row)))
        sum(j - k for j, k in itertools.product(range(i), (1, 2))); max([e for e in row if e % 2])
        next((k for k in range(20) if row[k] > x), -1); sum(itertools.chain(row, range(i)))
        max(b - a for a, b in itertools.pairwise(row)); len([*itertools.permutations((1, x, i))])
    """,
    "functions": """
        (lambda a, b=2: a * b + i)(x); functools.partial(max, 3)(x); operator.mul(x, i)
        functools.partial(lambda a, b: a - b, b=i)(x); functools.reduce(operator.xor, row, i)
        (y := x + 1) * y; x.bit_count(); x.bit_length(); row[i].bit_count(); isinstance(x, int)
        all((last := e) < 60 for e in row) + last; sum((each := e) for e in row[i:]) + each
        min(enumerate(row), key=operator.itemgetter(1))[0]; row[slice(i, None, 2)].sum()
    """,
}


@pytest.mark.parametrize("group", GROUPS)
def test_expressions(hetero_device, group):
    lines = [each.strip() for each in GROUPS[group].strip().replace("\n", ";").split(";")]
    text = "def f(out, a):\n    i = ht.global_id()\n    row, x = a[i], int(a[i, 0])\n"
    text += "".join(f"    out[i, {k}] = {line}\n" for k, line in enumerate(lines))
    arguments = np.zeros((N, len(lines)), int), values(int, (N, 20))
    assert_like_python(define(text, **NAMES), (N,), *arguments)


def test_lists_and_nested_functions(hetero_device):
    def use(out, a):
        def tally(x):
            nonlocal total
            total += x * scale

        def twice(function):
            return lambda x: function(function(x))

        @twice
        def shifted(x):
            return x + i

        i, total, scale = ht.global_id(), 0, 2
        items = [a[i, k] for k in range(3)]
        same = items
        for x in a[i]:
            tally(x)
            scale = 3 - scale
            items[x % 3] += 1
        same.append(shifted(total))
        items.sort()
        out[i] = items.pop(0), *same

    assert_like_python(use, (N,), np.zeros((N, 4), int), values(int, (N, 20)))


def test_generator_functions(hetero_device):
    def peaks(row, least):
        yield 0, row[0]
        for k in range(1, len(row) - 1):
            if row[k] < least:
                return
            if row[k - 1] < row[k] > row[k + 1]:
                yield k, row[k]

    def heights(a, i):
        for row in a[i : i + 2]:
            yield from (height for _, height in peaks(row, -40))

    def use(out, a):
        i = ht.global_id()
        for place, height in peaks(a[i], -45):
            if place:
                out[i, 0] += place - before
            before = place
            if height > 45:
                break
        else:
            out[i, 1] = 1
        with np.errstate(all="ignore"):
            out[i, 2] = sum(heights(a, i)) + max(heights(a, 0))

    assert_like_python(use, (N,), np.zeros((N, 3), int), values(int, (N, 20)))


def test_patterns(hetero_device):
    def classify(point, mode):
        match mode, point:
            case "off", _:
                return -1
            case _, (0, 0):
                return 0
            case "on" | "auto", [x, 0 | 1 as y] if x > y:
                return 10 + x
            case _, (int(x), *rest) if len(rest) == 1:
                return x * rest[0]
        return None

    def use(out, mode):
        i = ht.global_id()
        out[i] = classify((i % 4, i // 4), mode)

    for mode in ("on", "off", "other"):
        assert_like_python(use, (N,), np.zeros(N, int), mode)


def checked_root(x, name):
    if x < 0:
        raise ValueError(f"{name} is {x:.2f}, from {(int(x), 1)}, and {{%d}} {name!r}")
    return math.sqrt(x)


def test_a_failure_has_its_values_its_work_item_and_its_calls(hetero_device):
    def outer(x):
        return checked_root(x, "depth")

    @ht.kernel
    def roots(out, a):
        i, j = ht.global_id()
        assert a[i, j] < 100, f"row {i} has {a[i, :2]} and {a[i, j] > 0}"
        out[i, j] = outer(a[i, j])

    a = np.ones((5, 40), np.float32)
    a[3, 17] = -2.5
    with pytest.raises(ValueError) as expected:
        checked_root(a[3, 17], "depth")
    with pytest.raises(ValueError) as caught:
        roots[a.shape](a.copy(), a)
    parts = str(expected.value), "(3, 17)", "return checked_root(", "out[i, j] = outer("
    assert [each for each in parts if each not in str(caught.value)] == []
    a[3, 17] = 200
    with pytest.raises(AssertionError, match=r"row 3 has \[1\.0 1\.0\] and True"):
        roots[a.shape](a.copy(), a)


def test_print_takes_f_strings(hetero_device, capsys):
    @ht.kernel
    def report(a):
        print(f"{ht.global_id():03d}: {a[0]:>6.1f} {a[0] > 1} {len(a)=}")

    report[1](np.float32([2.5]))
    assert capsys.readouterr().out == "000:    2.5 True len(a)=1\n"


@numba.njit
def row_total(row):
    total = 0.0
    for k in numba.prange(len(row)):
        total += squared(row[k])
    return total


@numba.extending.register_jitable
def squared(x):
    return x * x


def test_numbas_helpers_are_inlined(hetero_device):
    @ht.kernel
    def totals(out, a, helper):
        out[ht.global_id()] = row_total(a[ht.global_id()]) + helper(a[0])

    totals[N](out := np.zeros(N, "f4"), a := values("f4", (N, 9)), row_total)
    np.testing.assert_allclose(out, (a * a).sum(1) + a[0] @ a[0], rtol=1e-5)
    with pytest.warns(ht.KernelWarning, match=r"(?s)Numba would widen.*x \* x"):
        totals[N](out, np.full((N, 9), 20, np.uint8), row_total)


@needs_cuda_compiler
def test_a_device_function_of_numba_cuda():
    from numba import cuda

    halved = cuda.jit(device=True)(lambda x: x / 2)

    @ht.kernel
    def apply(a):
        a[ht.global_id()] = halved(a[ht.global_id()])

    apply[2](a := np.array([1.0, 3]))
    assert a.tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("x = {1: 2}", "dataclass"),
        ("x = [e for e in a if e > 0]", "Leave out the brackets"),
        ("x = []\n    while a[0]: x.append(1)\n    a[0] = len(x)", "length"),
        ("raise Own()", "built-in exception"),
        ("print('%d' % a[0])", "f-string"),
        ("yield 1", "ht.List"),
        ("with open('file'): pass", "round the launch"),
    ],
)
def test_what_is_refused_says_what_to_write(line, advice):
    function = define(f"def f(a):\n    {line}\n", Own=type("Own", (ValueError,), {}))
    with pytest.raises(ht.CompileError, match=advice):
        ht.kernel(function)[1](np.zeros(99))
