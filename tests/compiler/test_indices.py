"""Periodic indices, flat ids, radii and divisions, as the schedule of a large launch has them."""

import random
import re
import textwrap

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import hetero as ht
from benchmarks.spellings import stencils
from benchmarks.spellings.jobs import values_of
from hetero.compiler import variant
from hetero.compiler.scheduling import launches
from tests import oracle
from tests.helpers import define

STENCILS = [stencils.periodic, stencils.clamped, stencils.inner, stencils.blur, stencils.padded]
GATHER = r"load_float32x\d+_float32_int64x"
# For each optimisation: a kernel, and a pattern that its code for the CPU has only without it.
EXAMPLES = {
    "wrap_once": ("out[i] = a[(i + 1) % size]", "divide_"),
    "unflatten_ids": ("out[i] = a[i % n]", "divide_"),
    "widen_indices": ("out[i] = a[i + np.int32(n) - 200]", GATHER),
    "rebase_loops": ("for k in range(i, i + n): out[i] += a[k - i]", GATHER),
}


@pytest.fixture
def every_launch_is_large(monkeypatch):
    monkeypatch.setattr(launches, "FEWEST_ITEMS", 1)
    monkeypatch.setattr(variant, "FEWEST_ITEMS", 1)


def function_of(body, ids="i"):
    head = f"def indices(out, a, n, size):\n    {ids} = ht.global_id()\n"
    return define(head + textwrap.indent(body, "    "))


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.usefixtures("every_launch_is_large")
def test_it_fires_and_changes_no_result(name, hetero_device, monkeypatch):
    body, sign = EXAMPLES[name]
    function, a = function_of(body), np.arange(1001, dtype=np.float32)
    oracle.run(function, a.shape, expected := np.zeros_like(a), a, 200, len(a))
    for off in ("", name):
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        launch, arguments = ht.kernel(function)[a.shape], (np.zeros_like(a), a, 200, len(a))
        source = launch.source(*arguments, backend="cpu")
        assert (bool(re.search(sign, source)) or "float32x" not in source) == bool(off)
        launch(*arguments)
        assert np.array_equal(arguments[0], expected)


@pytest.mark.parametrize("job", STENCILS, ids=lambda job: job.name)
@pytest.mark.usefixtures("every_launch_is_large")
def test_every_spelling_of_a_stencil_has_lanes_and_no_checks(job):
    with ht.device("cpu"):
        launches = (
            (ht.kernel(each.function)[each.shape(100)], each.arguments(values_of(100)))
            for each in job.spellings
            if each.shape(100) != (100,)
        )
        notes = [str(launch.explain(*arguments)) for launch, arguments in launches]
    assert all("no checks are left" in each and "SIMD lanes" in each for each in notes)


def generated(seed):
    choose = random.Random(seed).choice
    row, column = choose([("i // n", "i % n"), ("i // n", "i - i // n * n"), ("i // 40", "i % 40")])
    names = choose([["i"], ["i"], ["x", "x", "y", "i"]])

    def length():
        return choose(["n", "n", "size", "len(a)", "np.int32(n)", "40", "100"])

    def index(counters=()):
        value = " + ".join([choose(names), *counters])
        value += choose(["", " - 1", " + 2", " + n - 1", " - n", " - size", " + size // 2"])
        end = length()
        return choose([
            f"({value}) % {end}", f"({value}) % {end}", f"({value}) // {end}", value,
            f"min(max({value}, 0), {end} - 1)", f"0 if {value} >= {end} else {value}",
            f"{end} - 1 if {value} == 0 else 1",
        ])  # fmt: skip

    id, radius = choose(names), choose(["size", "size // 2", "2"])
    loop = choose([
        f"for k in range(-({radius}), {radius} + 1): t = 3 * t + a[{index('k')}]",
        f"for k in range({id} - {radius}, {id} + {radius} + 1): t = 3 * t + a[k - {id}] * k",
        f"for k in range(max({id} - {radius}, 0), min({id} + {radius}, n)): t += a[k - {id} + 2]",
        f"if 0 < y < n - 1 and {choose(['x > 0', 'y != 1', 'x != 9'])}: t = a[i + n] - a[i - n]",
        "pass",
    ])  # fmt: skip
    body = f"y, x = {row}, {column}\nt = a[{index()}]\n{loop}\nout[i] = 5 * t + a[{index()}]"
    note(body)
    return function_of(body)


# The work-items, the length of `a`, and the two scalars.
SIZES = [
    (100, 100, 100, 2),
    (333, 1600, 40, 3),
    (101, 400, 17, -2),
    (90, 90, 45, 90),
    (70, 99, 3, 0),
]


@settings(max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 2**32))
@pytest.mark.usefixtures("every_launch_is_large")
def test_generated_indices_agree_with_python(hetero_device, seed):
    function = generated(seed)
    kernel = ht.kernel(function)
    for count, length, *scalars in random.Random(seed).sample(SIZES, 3):
        a, out, expected = np.arange(length) * 7 % 101, np.zeros(count, int), np.zeros(count, int)
        try:
            with np.errstate(over="ignore"):
                oracle.run(function, (count,), expected, a, *scalars)
        except IndexError:
            with pytest.raises(IndexError):
                kernel[count](out, a, *scalars)
        else:
            kernel[count](out, a, *scalars)
            assert out.tolist() == expected.tolist(), (count, length, scalars)


@pytest.mark.parametrize("precision", ["standard", "fast"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("u1", 1), ("i2", 1), ("i4", 1), ("u4", 1), ("i4", 2**19)]
)
def test_division_by_way_of_floats_is_exact(dtype, scale, precision):
    @ht.kernel(precision=precision)
    def divide(out, values, divisor):
        i = ht.global_id()
        out[0, i], out[1, i] = divmod(int(values[i]) * scale, divisor)

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for divisor in (1, 3, 7, 49, 255, 1000, high - 1, high, 2**40 + 1, 2**63 - 1):
        edges = [each // divisor * divisor + step for each in (low, 0, high) for step in (-1, 0, 1)]
        values = np.random.default_rng(0).integers(low, high, 999).tolist() + edges
        values = np.array([min(max(each, low), high) for each in values], dtype)
        out = np.zeros((2, len(values)), int)
        with ht.device("cpu"):
            divide[len(values)](out, values, divisor)
        assert np.array_equal(out, divmod(values.astype(int) * scale, divisor))
    assert not re.search("(quotient|rest)_", divide[9].source(out, values, 3, backend="cpu"))


@pytest.mark.parametrize("limit", [0.0, -0.0, 0.5])
def test_extremes_with_a_constant_keep_nan(limit, hetero_device):
    function = function_of(
        f"out[0, i] = np.maximum(a[i], {limit})\nout[1, i] = np.minimum(a[i], {limit})"
    )
    a = np.float32([np.nan, -np.inf, -1, -0.0, 0, 0.5, 1, np.inf])
    ht.kernel(function)[len(a)](out := np.zeros((2, len(a)), a.dtype), a, 0, 0)
    np.testing.assert_array_equal(out, [np.maximum(a, limit), np.minimum(a, limit)])


@pytest.mark.parametrize(
    "body",
    [
        "for k in range(i, n, ht.global_size()): out[i] = 2 * out[i] + a[k]\nelse: out[i] += 1",
        "out[i] = a[int(i / n) + math.floor(i / 3)] if n else 0",
        "out[i] = (-1) ** (i + 1) * 2 ** (i % 50)",
    ],
)
def test_other_habits(body, hetero_device):
    function, a = function_of(body), np.arange(200)
    kernel = ht.kernel(function)
    assert "no checks are left" in str(kernel[37].explain(a.copy(), a, 200, 0))
    for n in (200, 74, 5, 0, -3):
        oracle.run(function, (37,), expected := np.zeros(37, int), a, n, 0)
        kernel[37](out := np.zeros(37, int), a, n, 0)
        assert out.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("round", "is_gathered"),
    [
        ("out[k] += a[k] * k", True),
        ("out[k] += a[k] * i", False),
        ("out[k] = a[k] + out[max(k - ht.global_size(), k % ht.global_size())]", False),
        ("size += a[k]; out[k] = size", False),
    ],
)
@pytest.mark.usefixtures("every_launch_is_large")
def test_only_independent_rounds_change_hands(round, is_gathered, monkeypatch):
    function, a = function_of(f"for k in range(i, n, ht.global_size()): {round}"), np.arange(999)
    for off in ("", "gather_strides"):
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        launch = ht.kernel(function)[37]
        for n in (999, 740, 5, -1):
            oracle.run(function, (37,), expected := np.ones_like(a), a, n, 0)
            with ht.device("cpu"):
                launch(out := np.ones_like(a), a, n, 0)
                told = str(launch.explain(out, a, 999, 0))
            assert np.array_equal(out, expected)
        assert ("in stretches" in told) == (is_gathered and not off)


@pytest.mark.parametrize("radius", [-(2**62) - 5, -1])
def test_a_loop_whose_length_overflows_has_no_rounds(radius, hetero_device):
    function = function_of("for k in range(i - n, i + n + 1): out[i] += 1")
    ht.kernel(function)[40](out := np.zeros(40, int), out.copy(), radius, 0)
    assert not out.any()
