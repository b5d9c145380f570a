"""Which schedule a GPU's launch gets, and what holds under all of them."""

import inspect
import math
import re
from typing import NamedTuple

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.scheduling.grid_schedules import (
    Jam,
    RoundPool,
    Scatter,
    Teams,
    Tiles,
    Transposition,
)
from hetero.runtime.launch.plan import LaunchPlan
from tests import oracle
from tests.backends import test_gcn
from tests.helpers import define

ROW_SUM = "t = 0.0\nfor p in range(a.shape[1]): t += a[i, p]\nout[i, 0] = t"
COLUMN_SUM = "t = 0.0\nfor p in range(len(a)): t += a[p, i]\nout[0, i] = t"
PRODUCT = "t = 0.0\nfor p in range(len(a)): t += a[i, p] * a[p, j]\nout[i, j] = t"
SEGMENTS = "t = 0.0\nfor p in range(starts[i], starts[i + 1]): t += flat[p]\nout[i, 0] = t"
NEAREST = """
best, label = math.inf, 0
for c in range(len(out)):
    d = 0.0
    for p in range(a.shape[1]): d += abs(a[i % len(a), p] - a[c, p] + 1)
    if d < best: best, label = d, c
flat[i] = label
"""
HALVES = "for p in range(starts[i], starts[i + 1]): flat[p] /= 2"


class Example(NamedTuple):
    body: str
    kind: type
    rank: int = 1
    factor: int = 1  # the launch is this many times as long as the arrays' side

    def kernel(self, precision="standard"):
        lines = [f"{', '.join('ij'[: self.rank])} = ht.global_id()", *self.body.split("\n")]
        function = define("def example(out, a, flat, starts):\n    " + "\n    ".join(lines))
        return ht.kernel(precision=precision)(function), function

    def launch(self, side):
        """The launch's shape and its arguments: whole numbers, whose sums are exact."""
        generator, count = np.random.default_rng(0), side * self.factor
        starts = np.cumsum([0, *generator.choice([0, 2, 9, 70], count)], dtype=np.int32)
        flat = generator.integers(0, 9, max(starts[-1], count)).astype(np.float32)
        a = generator.integers(0, 9, (side, side)).astype(np.float32)
        return (count,) * self.rank, [np.zeros_like(a), a, flat, starts]


EXAMPLES = {
    "tile_loops": Example(PRODUCT, Tiles, rank=2),
    "split_offsets": Example(PRODUCT, Tiles, rank=2),
    "share_long_loops": Example(ROW_SUM, Teams),
    "pool_uneven_loops": Example(SEGMENTS, RoundPool),
    "check_loop_ends": Example(HALVES, RoundPool, factor=16),
    "jam_outer_loops": Example(NEAREST, Jam, factor=64),
    "transpose_tiles": Example("out[i, j] = a[j, i]", Transposition, rank=2),
}
SMALL_SCHEDULES = {
    Tiles: Tiles((0,), (1,), (4, 4), (4, 2), 4, (False, False)),
    Teams: Teams((0,), 2, 4, 4, False, False),
    RoundPool: RoundPool((0,), 32, 32, 2),
    Jam: Jam(4),
    Transposition: Transposition((0,), (1,), (8, 8), 16, (False, False)),
}


@pytest.fixture
def program_of(monkeypatch):
    """Gives the program and the source that a launch would have on a GPU. It needs no device."""
    plans, start = [], LaunchPlan.__init__

    def noting(self, *arguments):
        start(self, *arguments)
        plans.append(self)

    def find(kernel, shape, arguments, backend="cuda"):
        source = kernel[shape].source(*arguments, backend=backend)
        return plans[-1].program, source

    monkeypatch.setattr(LaunchPlan, "__init__", noting)
    return find


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_fires(name, program_of, monkeypatch):
    example = EXAMPLES[name]
    launch = example.launch(4096 if example.kind is RoundPool else 1024)
    program, source = program_of(example.kernel()[0], *launch)
    assert isinstance(program.schedule.loops, example.kind)
    monkeypatch.setenv("HETERO_DISABLE_PASSES", name)
    assert program_of(example.kernel()[0], *launch)[1] != source


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_hold_with_it_on_and_off(name, grid_device, force, monkeypatch):
    example = EXAMPLES[name]._replace(factor=1)
    force(SMALL_SCHEDULES[example.kind])
    shape, expected = example.launch(19)
    oracle.run(example.kernel()[1], shape, *expected)
    for off in "", name:
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        arguments = example.launch(19)[1]
        example.kernel()[0][shape](*arguments)
        assert all(map(np.array_equal, arguments, expected))


def test_only_fast_precision_splits_a_float_sum(program_of):
    for body, splits in (
        (COLUMN_SUM, ["fast"]),
        (COLUMN_SUM.replace("t += a[p, i]", "t = max(t, a[p, i])"), None),
    ):
        for precision in "standard", "exact", "fast":
            arguments = Example(body, Teams).launch(8)[1]
            arguments[1] = np.zeros((2**18, 8), np.float32)
            program, _ = program_of(Example(body, Teams).kernel(precision)[0], 8, arguments)
            assert (len(program.stages) > 1) == (splits is None or precision in splits)


@pytest.mark.parametrize(
    ("body", "rank", "reason"),
    [
        (
            ROW_SUM.replace("t += a[i, p]", "\n    t += a[i, p]\n    if t > 9: break"),
            1,
            "can end early",
        ),
        (
            "for p in range(2, a.shape[1]): out[i, p] = out[i, p - 2] * a[i, p]",
            1,
            "`out` may be used again",
        ),
        (ROW_SUM.replace("t += a[i, p]", "print(a[i, p])"), 1, "it prints"),
        (
            PRODUCT.replace("t += a", "out[i, j] = t = t + a").replace(
                "* a[p, j]", "* a[p, j] + flat[starts[p]]"
            ),
            2,
            "not tiled",
        ),
    ],
)
def test_what_prevents_a_schedule_is_named(body, rank, reason, program_of):
    example = Example(body, None, rank)
    program, _ = program_of(example.kernel()[0], *example.launch(1024))
    assert any(reason in each.reason and each.position for each in program.schedule.obstacles)


def test_explain_names_the_schedule_and_the_obstacle(grid_device):
    def told(body):
        shape, arguments = Example(body, None).launch(512)
        return str(Example(body, None).kernel()[0][shape].explain(*arguments))

    assert "schedule: teams of" in told(ROW_SUM)
    assert "because it prints, at line 4: for p" in told(
        ROW_SUM.replace("t += a[i, p]", "print(a[i, p])")
    )


def gathering(out, a, places):
    i = ht.global_id()
    t = 0.0
    for p in range(places.shape[1]):
        t += a[places[i, p]]
    out[i, 0] = t


def copying(out, a, places):
    i = ht.global_id()
    for p in range(places.shape[1]):
        out[i, p] = a[places[i, p]]


@pytest.mark.parametrize("function", [gathering, copying])
@pytest.mark.parametrize("precision", ["standard", "fast"])
@pytest.mark.parametrize(
    "loops",
    [Teams((0,), 2, 8, 4, False, False, 2), RoundPool((0,), 32, 32, 2)],
    ids=["teams", "pool"],
)
def test_the_first_bad_round_is_the_one_reported(function, precision, loops, grid_device, force):
    force(loops)
    out, a = np.zeros((3, 150), np.float32), np.arange(50, dtype=np.float32)
    places = np.random.default_rng(0).integers(-50, 50, (3, 150))
    launch, expected = ht.kernel(precision=precision)(function)[3], out.copy()
    launch(out, a, places)
    oracle.run(function, (3,), expected, a, places)
    assert np.array_equal(out, expected)
    places[1, [31, 32, 140]] = 77, 88, 99
    with pytest.raises(IndexError, match="index 77 "):
        launch(out, a, places)


def column_sums(out, a):
    j = ht.global_id()
    t = 0.0
    for p in range(len(a)):
        t += a[p, j]
    out[j] = t


def test_stages_repeat_their_bits_in_stubs_graphs_and_streams(grid_device, force):
    force(Teams((0,), 4, 4, 4, True, False, 4))
    launch = ht.kernel(precision="fast")(column_sums)[5]
    host = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    a, outs = ht.array(host), [ht.zeros(5, np.float32) for _ in range(6)]
    assert "in 4 parts" in str(launch.explain(outs[0], a))
    for out in outs[:4]:
        launch(out, a)
    with ht.Stream():
        launch(outs[4], a)
    with ht.capture() as graph:
        launch(outs[5], a)
    graph.run(times=2)
    np.testing.assert_allclose(outs[0].numpy(), host.sum(0), atol=1e-4)
    assert len({each.numpy().tobytes() for each in outs}) == 1


@test_gcn.pytestmark
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("precision", ["standard", "fast"])
@pytest.mark.parametrize(
    "name", ["tile_loops", "share_long_loops", "pool_uneven_loops", "transpose_tiles"]
)
def test_the_schedules_fit_gcn(name, precision, dtype, program_of):
    shape, (out, a, flat, starts) = EXAMPLES[name].launch(4096)
    arguments = [*(each.astype(dtype) for each in (out, a, flat)), starts]
    program, source = program_of(EXAMPLES[name].kernel(precision)[0], shape, arguments, "opencl")
    assert isinstance(program.schedule.loops, EXAMPLES[name].kind)
    assert math.prod(program.threads) % 64 == 0
    text = test_gcn.assembly(source, "gfx803")
    assert test_gcn.figure("private_segment_fixed_size", text) == 0
    assert test_gcn.figure("group_segment_fixed_size", text) <= 32 * 1024
    assert test_gcn.figure("max_flat_workgroup_size", text) <= 256


FLAT = {
    Tiles: "t = 0.0\nfor p in range(n): t += a[k // n * n + p] * a[p * n + k % n]\nout[k] = t",
    Transposition: "out[k] = a[k % n * n + k // n]",
}


@pytest.mark.parametrize("kind", FLAT)
def test_a_flat_id_is_split_into_rows_and_columns(kind, grid_device, monkeypatch):
    monkeypatch.setattr("hetero.compiler.scheduling.grid._FEWEST_TRANSPOSED", 1)
    monkeypatch.setattr("hetero.compiler.variant.FEWEST_ITEMS", 1)
    lines = ["def example(out, a, n):", "k = ht.global_id()", *FLAT[kind].split("\n")]
    function, n = define("\n    ".join(lines)), 44
    a = np.random.default_rng(0).integers(0, 9, n * n).astype(np.float32)
    square = a.reshape(n, n)
    for off in "", "tile_loops,transpose_tiles":
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        launch, out = ht.kernel(function)[n * n], np.zeros_like(a)
        assert "flat ids run as rows and columns; tiles of" in str(launch.explain(out, a, n))
        launch(out, a, n)
        assert np.array_equal(out.reshape(n, n), square @ square if kind is Tiles else square.T)


def test_only_atomics_into_large_arrays_get_a_thread_each(program_of):
    def scatter(totals, keys):
        ht.atomic_add(totals, keys[ht.global_id()], 1)

    for bins in 256, 2**20:
        arguments = np.zeros(bins, np.int32), np.zeros(2**20, np.int32)
        program, _ = program_of(ht.kernel(scatter), 2**20, arguments)
        assert (program.local_bytes > 0) == (bins == 256)


def add_rows(totals, keys, rows):
    i, j = ht.global_id()
    if rows[i, j] != 3:
        ht.atomic_add(totals, (keys[i], j), rows[i, j])


def test_rows_are_scattered_in_batches(program_of, monkeypatch):
    arguments = np.zeros((999, 64), np.int32), np.zeros(2**20, int), np.zeros((2**20, 64), np.int32)
    assert program_of(ht.kernel(add_rows), (2**20, 64), arguments)[0].cover
    monkeypatch.setenv("HETERO_DISABLE_PASSES", "batch_scatters")
    assert not program_of(ht.kernel(add_rows), (2**20, 64), arguments)[0].cover


@pytest.mark.parametrize("shape", [(1, 1), (37, 9), (131, 33)])
def test_batched_scatters_reach_every_work_item_once(shape, grid_device, force):
    force(Scatter((0, 1), 4))
    generator = np.random.default_rng(0)
    keys, rows = generator.integers(-7, 7, shape[0]), generator.integers(0, 9, shape, np.int32)
    totals, expected = np.zeros((2, 7, shape[1]), np.int32)
    np.add.at(expected, keys, rows * (rows != 3))
    ht.kernel(add_rows)[shape](totals, keys, rows)
    assert np.array_equal(totals, expected)
    keys[-1], rows[-1] = 7, 1
    with pytest.raises(IndexError, match="index 7 "):
        ht.kernel(add_rows)[shape](totals, keys, rows)


def test_a_huge_array_keeps_its_schedule(program_of):
    example = EXAMPLES["share_long_loops"]
    arguments = example.launch(8)[1]
    arguments[:2] = (np.empty((2**16, each), np.int8) for each in (1, 2**16))  # never touched
    program, source = program_of(example.kernel()[0], 2**16, arguments)
    assert isinstance(program.schedule.loops, Teams) and not program.failures
    assert re.search(r"load_int8x4_int8_int64_", source)


def test_fast_sums_do_not_depend_on_the_launches_before(hetero_device):
    host = np.random.default_rng(0).normal(size=(40_000, 3)).astype(np.float32)
    a, out = ht.array(host), ht.zeros(3, np.float32)
    lengths, results = [*range(9_000, 40_000, 3_000)], []
    for order in lengths, lengths[::-1]:
        launch, sums = ht.kernel(precision="fast")(define(inspect.getsource(column_sums)))[3], {}
        for length in order:
            launch(out, a[:length])
            sums[length] = out.numpy().tobytes()
        results.append(sums)
    assert results[0] == results[1]


def carry_on(state, out, first, a):
    i = ht.global_id()
    t = first[i]
    for p in range(a.shape[1]):
        t += a[i, p]
        out[i, p] = t
    state[i] = t


def spread_first(out, a):
    i = ht.global_id()
    t = a[i, 0]
    for p in range(out.shape[1]):
        out[i, p] = t + 1


def test_one_array_can_be_both_the_start_and_the_result(grid_device, force):
    force(Teams((0,), 2, 4, 4, False, False, 4))
    host = np.random.default_rng(0).integers(0, 9, (3, 150), np.int32)
    a, out, state = ht.array(host), ht.zeros(host.shape, np.int32), ht.full(3, 7, np.int32)
    ht.kernel(carry_on)[3](state, out, state, a)
    assert np.array_equal(out.numpy(), 7 + host.cumsum(1))
    assert np.array_equal(state.numpy(), 7 + host.sum(1))
    ht.kernel(spread_first)[3](a, a)
    assert np.array_equal(a.numpy(), np.repeat(host[:, :1] + 1, 150, axis=1))


@pytest.mark.parametrize(
    ("body", "kind", "rank"),
    [
        ("out[i] = a[i] - a[i].max() + a[i].sum() + a[:, i].argmin()", Teams, 1),
        ("out[i, 0] = flat[starts[i] : starts[i + 1]].sum()", RoundPool, 1),
        ("out[i, 0] = a[i, max(i - 9, 0) : i + 9].min() + a[i] @ a[0]", Teams, 1),
        ("out[i, j] = a[i] @ a[:, j] + abs(a[i] - a[j]).max()", Tiles, 2),
    ],
)
def test_array_expressions_get_schedules_too(body, kind, rank, grid_device, force, program_of):
    example = Example(body, kind, rank)
    force(SMALL_SCHEDULES[kind])
    (kernel, function), (shape, arguments) = example.kernel(), example.launch(19)
    oracle.run_unchanged(function, shape, *(expected := example.launch(19)[1]))
    assert isinstance(program_of(kernel, shape, arguments, "opencl")[0].schedule.loops, kind)
    kernel[shape](*arguments)
    np.testing.assert_array_equal(arguments[0], expected[0])
