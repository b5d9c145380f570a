"""Temporal blocking. The limits are lowered, so that small grids have many tiles and boxes."""

import functools
import random

import numpy as np
import pytest

import hetero as ht
from hetero.backends import cuda, opencl
from hetero.backends.cpu_caches import CacheSizes, cache_sizes
from hetero.compiler.stencils import cost_model
from hetero.compiler.target import GRID
from hetero.graphs.stencils import blocking, passes, runs, wavefront
from hetero.runtime.device.devices import state_of
from hetero.runtime.launch.plan import LaunchPlan
from tests import oracle
from tests.backends import test_gcn
from tests.graphs import stencils
from tests.graphs.random_stencils import random_simulation
from tests.graphs.stencils import SIMULATIONS, arrays_of
from tests.helpers import define, need_float64, needs_cuda_compiler

SHAPES = {1: (601,), 2: (31, 41), 3: (9, 10, 17)}
TILED_ON_THE_CPU = {"clamped", "views", "life", "wave", "FDTD", "boundary slices", "cube"}
BLOCKED = ": temporal blocking"
kernel_of = functools.cache(ht.kernel)


def launch(function, shape, *arguments):
    kernel_of(function)[shape](*arguments)


def with_tiles(grid, device, *, may_cycle):
    return passes.TiledPasses(grid, device, may_cycle=may_cycle)


@pytest.fixture
def _small_limits(monkeypatch):
    limits = {
        blocking: {"_FEWEST_CELLS": 200},
        passes: {"_LEAST_GAIN": 0, "_PASSES_IN_UNIT": 4},
        cost_model: {"_GROUP_SIZE": 32, "_MOST_WORDS": 16, "_MOST_STEPS": 3},
        wavefront: {
            "cache_sizes": lambda: CacheSizes(1, 1), "_SMALLEST_BOX": 400, "_ROW_PREFERENCE": 2,
            "_MOST_SWEEPS": 6, "_MOST_MISSES": 99, "_MOST_OPERATIONS_FOR_A_BYTE": 999,
        },
    }  # fmt: skip
    for module, values in limits.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


@pytest.fixture(params=["wavefront", "tiles"])
def schedule(request, hetero_device, monkeypatch, _small_limits):
    """Each device has its own schedule, and the CPU stands in for a GPU too."""
    is_gpu = state_of(hetero_device).hardware.compiler.target.kind == GRID
    if hetero_device.backend != "cpu" and not (is_gpu and request.param == "tiles"):
        pytest.skip("the device has no such schedule")
    if request.param == "tiles":
        monkeypatch.setattr(runs, "_schedule", with_tiles)
    return request.param


def compared(work, hosts, times=(3,)):
    """The description of a graph, once it has given the same bits as with `fuse=False`."""
    results = []
    for fuse in (False, True):
        arrays = [ht.array(each) for each in hosts]
        with ht.capture(fuse=fuse) as graph:
            work(*arrays)
        assert fuse or "temporal blocking" not in graph.explain()
        for count in times:
            graph.run(times=count)
        results.append([each.numpy().tobytes() for each in arrays])
    assert [one == other for one, other in zip(*results)] == [True] * len(hosts)
    return graph.explain()


@pytest.mark.parametrize("name", SIMULATIONS)
def test_usual_stencils_keep_their_bits(schedule, hetero_device, name):
    if (hetero_device.backend, schedule) == ("cpu", "tiles") and name not in TILED_ON_THE_CPU:
        pytest.skip("only a GPU or its simulator runs these tiles")
    simulation = SIMULATIONS[name]
    need_float64(simulation.dtypes[0])
    shape = SHAPES[simulation.rank]
    work = functools.partial(simulation.launches, launch, shape)
    text = compared(work, arrays_of(simulation, shape))
    assert BLOCKED in text
    assert schedule in text


@pytest.mark.parametrize("seed", range(6))
def test_random_stencils_match_plain_python(schedule, seed):
    hosts, work = random_simulation(random.Random(seed))
    arrays, times = [ht.array(each) for each in hosts], 2 + seed % 4
    with ht.capture() as graph:
        work(launch, *arrays)
    graph.run(times=times)
    for _ in range(times):
        work(oracle.run, *hosts)
    for array, host in zip(arrays, hosts):
        np.testing.assert_array_equal(array.numpy(), host)


def steps(count, a, b):
    for _ in range(count):
        launch(stencils.guarded, a.shape, b, a)
        a, b = b, a


PAIR = arrays_of(SIMULATIONS["guarded"], (19, 23))


@pytest.mark.parametrize("count", [2, 3, 40, 41])
def test_any_number_of_steps_and_of_runs(schedule, count):
    text = compared(
        functools.partial(steps, count), PAIR, times=(0, 1, 2, 30 // count) if count < 40 else (2,)
    )
    assert f"1 to {count}{BLOCKED}" in text


def test_other_work_before_and_after_the_steps(schedule):
    def work(a, b, total):
        launch(stencils.heat, a.shape, a, b, 0.1)
        steps(6, a, b)
        total[...] = ht.reduce(a, "max")

    assert f"1 to 7{BLOCKED}" in compared(work, [*PAIR, np.zeros((), np.float32)])


def test_a_captured_run_of_another_graph(schedule):
    plain, blocked = ([ht.array(each) for each in PAIR] for _ in range(2))
    with ht.capture() as inner:
        steps(2, *blocked)
    with ht.capture() as outer:
        inner.run(times=35)
    outer.run()
    steps(70, *plain)
    assert f"in 1, 1 to 32{BLOCKED}" in outer.explain()
    for one, other in zip(plain, blocked):
        np.testing.assert_array_equal(one.numpy(), other.numpy())


def test_grids_thinner_than_a_tile(schedule):
    for shape in [(33, 43), (3, 401), (201, 3)]:
        compared(functools.partial(steps, 2), arrays_of(SIMULATIONS["guarded"], shape))


OBSTACLES = [
    ("b[i] = a[i + 1] + a[a[i]]", "has a check that may fail on line 3"),
    ("b[i] = a[i + 1] + a[i * 7 % 300]", "an index into `a` of `step` is not near"),
    ("b[i] = a[i + 1]\n    b[i + 300] = a[i]", "writes more than its own cell"),
    ("ht.atomic_add(b, i, a[i + 1] & 1)", "uses an atomic"),
    ("x = a[i + 1]\n    while x > 9:\n        x -= 9\n    b[i] = x", "has a `while` loop"),
    (
        "b[i] = a[i + 1]\n    for k in range(2000 * (i == 7)):\n        b[i] += k * k",
        "too much work",
    ),
]


@pytest.mark.parametrize(("body", "obstacle"), OBSTACLES)
def test_explain_says_what_prevents_blocking(schedule, body, obstacle):
    step = define(f"def step(b, a):\n    i = ht.global_id()\n    {body}")

    def work(a, b):
        launch(step, 300, b, a)
        launch(step, 300, a, b)

    text = compared(work, [np.arange(600, dtype=np.int32) % 2] * 2, times=(3,))
    assert "no temporal blocking, because" in text
    assert obstacle in text


@pytest.mark.parametrize(("left", "is_blocked"), [(0, True), (1, False)])
def test_a_boundary_kernel_is_not_split_if_its_corners_race(schedule, left, is_blocked):
    edges = define(f"def edges(a):\n    k = ht.global_id()\n    a[0, k], a[k, 5] = 0, {left}")

    def work(a, b):
        for out, given in ((b, a), (a, b)):
            launch(stencils.guarded, a.shape, out, given)
            launch(edges, 19, out)

    text = compared(work, PAIR, times=(3,) if is_blocked else ())
    assert (BLOCKED if is_blocked else "such as a corner") in text


def test_a_failed_check_is_still_raised(schedule):
    a, b = map(ht.array, PAIR)
    with ht.capture() as graph:
        stencils.to_and_fro(stencils.shifted, less=1)(launch, a.shape, a, b)
    with pytest.raises(IndexError, match="out of bounds"):
        graph.run(times=9).wait()


@pytest.mark.usefixtures("_small_limits")
def test_without_room_for_a_spare_copy_the_graph_runs_as_before(monkeypatch):
    def no_room(device, nbytes):
        raise MemoryError

    monkeypatch.setattr(runs, "_schedule", with_tiles)
    monkeypatch.setattr(passes, "Storage", no_room)
    with ht.device("cpu"):
        assert "no room for a spare copy" in compared(functools.partial(steps, 2), PAIR)


def test_a_cpu_blocks_only_grids_that_leave_its_cache(monkeypatch):
    assert 2**15 <= cache_sizes().own <= cache_sizes().last
    monkeypatch.setattr(wavefront, "cache_sizes", lambda: CacheSizes(2**18, 2**25))
    for side, note in [(64, None), (1024, "fit in the cache"), (4096, "as a wavefront")]:
        a, b = (ht.empty((side, side), np.float32, device="cpu") for _ in range(2))
        with ht.capture() as graph:
            steps(2, a, b)
        assert note in graph.explain() if note else "blocking" not in graph.explain()


class ChosenError(Exception):
    """Ends a capture before the CPU compiles the tiles."""


def program_for(compiler, name, monkeypatch):
    """The pass that a GPU would get for a large grid."""

    def choose(grid, device, *, may_cycle):
        raise ChosenError(with_tiles(grid, device, may_cycle=may_cycle))

    monkeypatch.setattr(runs, "_schedule", choose)
    simulation = SIMULATIONS[name]
    shape = {2: (4096, 4096), 3: (256, 256, 256)}[simulation.rank]
    arrays = [ht.empty(shape, each, device="cpu") for each in simulation.dtypes]
    with pytest.raises(ChosenError) as chosen, ht.capture():
        simulation.launches(launch, shape, *arrays)
    (first, _), *_ = chosen.value.args[0].calls(20)
    return LaunchPlan(first, compiler).program


@needs_cuda_compiler
def test_tiles_move_vectors(monkeypatch):
    text = cuda.compiler().assembly(program_for(cuda.compiler(), "clamped", monkeypatch))
    assert "ld.global.v4" in text or "ld.global.nc.v4" in text
    assert "st.global.v4" in text
    assert ".maxnreg 128" in text


@pytest.mark.skipif(not (test_gcn.CLANG and test_gcn.LIBRARIES), reason="clang-15 is not installed")
@pytest.mark.parametrize("name", ["clamped", "wave", "cube"])
def test_tiles_fit_gcn(monkeypatch, name):
    source = opencl.compiler().source(program_for(opencl.compiler(), name, monkeypatch))
    for processor in ("gfx701", "gfx906"):
        text = test_gcn.assembly(source, processor)
        assert test_gcn.figure("private_segment_fixed_size", text) == 0
        assert test_gcn.figure("group_segment_fixed_size", text) <= 32 * 1024
        assert test_gcn.figure("max_flat_workgroup_size", text) <= 256
