"""Each optimisation fires on a kernel made for it, and no result depends on any of them."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

import hetero as ht
from hetero.compiler import pipelines
from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.types import FLOAT32, INT64
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.manager import OPTIMISATIONS, Compilation, required, run_passes
from tests import group_oracle, oracle
from tests.conformance.test_cases import CASES
from tests.helpers import ROOT, define


class Example(NamedTuple):
    """`sign` is a pattern that is in the generated code with the pass, and not without it."""

    body: str
    sign: str
    backend: str = "cuda"
    shape: tuple = (70,)
    lengths: tuple = (70,)  # of `out` and `a`
    order: str = "C"


GATHER = "t = 0.0\nfor k in range(places[i], 60): t += a[places[k]]\nout[i] = t"
ROW_SUM = "t = 0.0\nfor k in range(a.shape[1]): t += a[i, k]\nout[i, 0] = t"
CONTIGUOUS = r"load_float32x\d+_float32_int64_"
PIXELS = {"shape": (32, 256, 3), "lengths": (32, 256, 3)}
SQUARE = {"shape": (128, 128), "lengths": (128, 128)}

EXAMPLES = {
    "unroll_loops": Example("for k in range(3): out[i] += (1.5, 2.5, 3.5)[k]", r"\A(?!.*while)"),
    "replace_private_arrays": Example(
        "own = ht.private_array(2, np.float32)\nown[0], own[1] = a[i], 2\n"
        "for k in range(i % 5): own[0] += own[1]\nout[i] = own[0]",
        r"\A(?!.*new_private)",
    ),
    "version_loops": Example(GATHER, "is_right"),
    "leave_at_guards": Example(GATHER, r"invert_bool_\(is_right_\d+\)", "cpu"),
    "nest_early_exits": Example("out[i] = clamped(a[i])", "select_float32"),
    "share_loads": Example("out[i] = a[i] * a[i]", r"multiply_float32_\((\w+), \1\)"),
    "if_convert": Example("x = a[i]\nif x > 3: x = x * 2\nout[i] = x", "select_float32"),
    "merge_range_checks": Example(GATHER, "less_bool_uint64", "cpu"),
    "square_if_two": Example("out[i] = a[i] ** len(a)", "equal_bool_float32", "cuda", (2,), (2,)),
    "form_fma": Example("out[i] = a[i] * 3 + 1", "multiply_add"),
    "form_rsqrt": Example("out[i] = 1 / math.sqrt(a[i] + 1)", "rsqrt"),
    "partition_rows": Example("out[i] = a[max(i - 1, 0)]", CONTIGUOUS, "cpu"),
    "vectorise": Example("out[i] = a[i] + 1", r"add_float32x\d+", "cpu"),
    "unroll_rows": Example(ROW_SUM, "load_float32x4", lengths=(70, 24)),
    "merge_accesses": Example("out[i, 0] = a[i, 0] + a[i, 1]", "load_float32x2", lengths=(70, 2)),
    "use_non_temporal_stores": Example("out[i] = a[i]", "stream_", "cpu"),
    "privatise_atomics": Example("ht.atomic_add(out, places[i], a[i])", "new_local"),
    "peek_before_extremes": Example("ht.atomic_max(out, places[i], a[i])", r"load_\w+\(out_"),
    "choose_index_width": Example("out[i] = a[i]", "load_float32_float32_int32"),
    "choose_items_per_thread": Example("out[i] = a[i]", r"(store_.*){8}"),
    "choose_tile_sizes": Example("out[i, j] = a[j, i]", "tile_", "cpu", **SQUARE),
    "reorder_axes": Example(
        "out[i, j] = a[i, j] + 1", CONTIGUOUS, "cpu", **SQUARE, order="F"
    ),
    "fix_lengths": Example(ROW_SUM, r"\A(?!.*while)", shape=(2**14,), lengths=(2**14, 3)),
    "fold_axes": Example("out[i, j, k] = a[i, j, k] + k", "part_2_", "cpu", **PIXELS),
}  # fmt: skip


def clamped(x):
    if x < 2:
        return np.float32(2)
    return x


def function_of(example):
    ids = ", ".join("ijk"[: len(example.shape)])
    lines = [f"{ids} = ht.global_id()", *example.body.splitlines()]
    return define("def example(out, a, places):\n    " + "\n    ".join(lines), clamped=clamped)


def arguments_of(example):
    """Small whole numbers, whose sums are exact in any order."""
    generator = np.random.default_rng(0)
    a = generator.integers(0, 9, example.lengths).astype(np.float32, order=example.order)
    return np.ones_like(a), a, generator.integers(0, 70, 70, np.int32)


def without(monkeypatch, *names):
    monkeypatch.setenv("HETERO_DISABLE_PASSES", ",".join(names))


def test_every_optimisation_is_named_by_a_test():
    """One that needs more than a row of `EXAMPLES` has a test of its own, which turns it off."""
    texts = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert [name for name in OPTIMISATIONS if f'"{name}"' not in texts] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_fires(name, monkeypatch):
    def has_sign():
        launch = ht.kernel(function_of(example))[example.shape]
        source = launch.source(*arguments_of(example), backend=example.backend)
        return bool(re.search(example.sign, re.sub("#.*", "", source), re.DOTALL))

    example = EXAMPLES[name]
    assert has_sign()
    without(monkeypatch, name)
    assert not has_sign()


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_hold_with_it_on_and_off(name, hetero_device, monkeypatch):
    example = EXAMPLES[name]
    function, expected = function_of(example), arguments_of(example)
    if "atomic" in example.body:
        group_oracle.run(function, example.shape, (1,), *expected)
    else:
        oracle.run(function, example.shape, *expected)
    for off in ([], [name], OPTIMISATIONS):
        without(monkeypatch, *off)
        arguments = arguments_of(example)
        ht.kernel(function)[example.shape](*arguments)
        np.testing.assert_allclose(arguments[0], expected[0], rtol=1e-6)


@pytest.mark.parametrize("name", OPTIMISATIONS)
def test_conformance_cases_hold_with_it_off(name, hetero_device, monkeypatch):
    """Each optimisation gets its share of the kernels. Most of them are compared bit for bit."""
    kernels = list({case.function: case for case in CASES}.values())
    for case in kernels[list(OPTIMISATIONS).index(name) :: len(OPTIMISATIONS)]:
        for off in ([name], OPTIMISATIONS):
            without(monkeypatch, *off)
            if fresh := replace(case).on(hetero_device):
                fresh.check()


def dumped(capsys, name):
    """The IR after each run of a pass that changed something."""
    return re.findall(rf"after {name}, [\d.]+ ms\n([^#]*)", capsys.readouterr().err)


@pytest.mark.parametrize("is_on", [True, False])
def test_compaction(is_on, monkeypatch, capsys):
    def keep(found, a):
        if a[ht.global_id()] > 2:
            found.append(a[ht.global_id()])

    monkeypatch.setenv("HETERO_DUMP_IR", "1")
    without(monkeypatch, *["compact_without_branches"] * (not is_on))
    found, a = ht.List(np.int64, device="cpu"), np.random.default_rng(0).integers(0, 9, 2**18)
    ht.kernel(keep)[a.shape](found, a)
    assert np.array_equal(found.numpy(), a[a > 2])
    assert any("select" in each for each in dumped(capsys, "compact_without_branches")) == is_on


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize(
    ("name", "word"), [("forward_values", "load"), ("drop_dead_stores", "store")]
)
def test_fused_kernels(name, word, is_on, hetero_device, monkeypatch, capsys):
    @ht.kernel
    def double(a):
        a[ht.global_id()] *= 2

    monkeypatch.setenv("HETERO_DUMP_IR", "1")
    without(monkeypatch, *[name] * (not is_on))
    a = ht.full(9, 3, np.int32)
    with ht.capture() as graph:
        double[9](a)
        double[9](a)
    graph.run()
    assert a.numpy().tolist() == [12] * 9
    assert [each.count(word) for each in dumped(capsys, name)] == [1] * is_on


@pytest.mark.parametrize("expression", ["a[i] / math.sqrt(a[i] + 1)", "(a[i] + 1) ** -0.5"])
def test_fast_precision_takes_more_reciprocal_roots(expression, hetero_device):
    example = Example(f"out[i] = {expression}", "")
    function, arguments, expected = function_of(example), *map(arguments_of, [example] * 2)
    standard, fast = (ht.kernel(precision=each)(function)[70] for each in ("standard", "fast"))
    assert "rsqrt" not in standard.source(*arguments, backend="cuda")
    assert "rsqrt" in fast.source(*arguments, backend="cuda")
    fast(*arguments)
    oracle.run(function, (70,), *expected)
    np.testing.assert_allclose(arguments[0], expected[0], rtol=1e-3)


@pytest.mark.parametrize(
    "rounds", ["places[i], 60, 3", "places[i], -1, -2", "places[i], places[30], -1"]
)
@pytest.mark.parametrize("term", ["a[places[k]]", "a[np.uint8(1) + int(places[k]) - 1]"])
def test_loops_of_any_step_are_versioned(rounds, term, hetero_device):
    example = Example(f"t = 0.0\nfor k in range({rounds}): t += {term}\nout[i] = t", "")
    function = function_of(example)
    launch = ht.kernel(function)[70]
    assert "is_right" in launch.source(*arguments_of(example), backend="cuda")
    for place in (5, -3, 200):
        arguments, expected = arguments_of(example), arguments_of(example)
        arguments[2][30] = expected[2][30] = place
        try:
            oracle.run(function, (70,), *expected)
        except (IndexError, OverflowError):
            with pytest.raises((IndexError, OverflowError)):
                launch(*arguments)
        else:
            launch(*arguments)
            assert np.array_equal(arguments[0], expected[0])


def test_the_dump_names_each_pass_in_order(monkeypatch, capsys):
    monkeypatch.setenv("HETERO_DUMP_IR", "1")
    example = EXAMPLES["form_fma"]
    ht.kernel(function_of(example))[70].source(*arguments_of(example), backend="cuda")
    names = re.findall(r"# example after (\w+), [\d.]+ ms", capsys.readouterr().err)
    common = [each.name for each in (*pipelines.PREPARE, *pipelines.CHECK)]
    assert names[: len(common)] == common
    assert "hide_from_ptxas" in names and names[-1] == "lower_exits"


def test_an_unknown_name_is_refused(monkeypatch):
    without(monkeypatch, "vectorize")
    example = EXAMPLES["vectorise"]
    with pytest.raises(ValueError, match=r"'vectorize', which is no optimisation.* vectorise"):
        ht.kernel(function_of(example))[70](*arguments_of(example))


def test_explain_prints_the_schedule():
    example = EXAMPLES["reorder_axes"]
    with ht.device("cpu"):
        told = ht.kernel(function_of(example))[example.shape].explain(*arguments_of(example))
    assert re.search(r"schedule: axes in the order \(1, 0\); \d+ work-items in SIMD", str(told))


X, TOTAL = ir.Variable("x", INT64), ir.Variable("total", INT64, mutable=True)
SET_X = ir.Assign(X, "copy", (integer(1),))
FAULTS = {
    "before it is assigned": (ir.Assign(TOTAL, "copy", (X,)),),
    "twice": (SET_X, SET_X),
    "types": (ir.Assign(X, "add", (integer(1), ir.Constant(1.0, FLOAT32))),),
    "exits": (ir.Exit(ir.Label()),),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_the_verifier_names_the_pass_that_broke_the_ir(problem):
    @required
    def faulty(body, compilation):
        return FAULTS[problem]

    with pytest.raises(AssertionError, match=f"after faulty, .*{problem}"):
        run_passes([faulty], Compilation(ir.Function("f", (), ()), "exact"))


def test_a_pass_may_not_come_between_the_range_analysis_and_its_use():
    @required
    def copy(body, compilation):
        return clone(body, {})

    function = ir.Function("f", (), (SET_X,))
    compilation = Compilation(function, "exact", ranges=Ranges(function, Assumptions(allowed=True)))
    with pytest.raises(AssertionError, match="between the range analysis"):
        run_passes([copy, *pipelines.CHECK], compilation)


def test_a_loop_carries_what_it_reads_before_assigning():
    def carried(body):
        return ir.Loop(body).carried

    read, assign = ir.Assign(X, "copy", (TOTAL,)), ir.Assign(TOTAL, "copy", (integer(0),))
    flag, label = ir.Variable("flag", INT64), ir.Label()
    assert carried((read, assign)) == [TOTAL]
    assert carried((assign, read)) == carried((read,)) == []
    assert carried((ir.If(flag, (assign,)), read)) == [TOTAL]
    assert carried((ir.If(flag, (assign,), (assign,)), read)) == []
    assert carried((ir.Block(label, (ir.If(flag, (ir.Exit(label),)), assign)), read)) == [TOTAL]


@pytest.mark.parametrize("is_on", [True, False])
def test_a_python_float_is_rounded_once(is_on, hetero_device, monkeypatch):
    @ht.kernel(precision="exact")
    def scale(out, factor):
        out[ht.global_id()] *= factor

    without(monkeypatch, *["narrow_float_arguments"] * (not is_on))
    for factor, expected in (0.1, np.float32(0.1)), (-1e300, -np.inf), (1e-300, 0):
        scale[3](out := np.ones(3, np.float32), factor)
        assert out.tolist() == [expected] * 3
    assert ("float64" in scale[3].source(out, 0.1, backend="cuda")) != is_on
