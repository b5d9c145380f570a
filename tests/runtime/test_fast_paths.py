"""A repeated launch takes a fast path, and must end exactly as a first launch would."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hetero as ht
from hetero.compiler.analysis import races
from hetero.runtime import launcher
from hetero.runtime.launch import rules
from hetero.runtime.launch.resizing_stubs import Resizings
from tests.helpers import add, define

SOURCE = """
def make():
    weight = 1

    def helper(x, plus=1, *, by=1):
        return x * by + plus + weight + OFFSET

    def update(out, source, stride=1, *, start=0):
        i = ht.global_id()
        out[i * stride + start] += helper(source[i])

    return update
"""
# What a notebook's reload puts in the place of a function's code.
RELOADS = {
    "helper": ("x * by", "x * by * 3"),
    "update": ("+= helper", "-= helper"),
    "swapped": ("out, source, stride", "source, out, stride"),
    "positional": ("stride=1, *, start=0", "stride=1, start=0"),
}
FIRST = {
    "count": 6,
    "stride": 1,
    "start": None,
    "out": slice(0, 24),
    "source": slice(24, 48),
    "memory": "device",
}
SLICES = [
    slice(0, 24), slice(24, 48), slice(1, 25), slice(0, 5), slice(20, 44),
    slice(0, 48, 2), slice(1, 48, 2), slice(23, None, -1),
]  # fmt: skip
CHOICES = {
    "count": [0, 1, 2, 5, 6, 7, 24, 25],
    "stride": [0, 1, 2, -1, 5, 2**62, 2**63, True, np.int8(0), np.int8(2), 1.0, None],
    "start": [None, 0, 3, -1, 24],
    "out": SLICES,
    "source": SLICES,
    "memory": ["device", "host", "read-only"],
    "OFFSET": [0, 1, 2],
    "weight": [1, 2, "deleted"],
    "helper's default": [1, 2],
    "helper's keyword": [1, 5],
    "kernel's default": [0, 1, 2],
    "kernel's keyword": [0, 2],
    "reload": [None, *RELOADS],
}
changes = st.sampled_from(list(CHOICES)).flatmap(
    lambda name: st.tuples(st.just(name), st.sampled_from(CHOICES[name]))
)


def cell(function, name):
    return function.__closure__[function.__code__.co_freevars.index(name)]


def change(function, launch, name, value):
    helper = cell(function, "helper").cell_contents
    if name in launch:
        launch[name] = value
    elif name == "OFFSET":
        function.__globals__[name] = value
    elif name == "weight":
        cell(helper, name).cell_contents = value
        if value == "deleted":
            del cell(helper, name).cell_contents
    elif name == "reload":
        new = define(SOURCE.replace(*RELOADS[value]) if value else SOURCE)()
        helper.__code__ = cell(new, "helper").cell_contents.__code__
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(function, part, getattr(new, part))
    else:
        owner = helper if name.startswith("helper") else function
        if name.endswith("default"):
            owner.__defaults__ = (value,)
        for key in list(owner.__kwdefaults__ or ()) * name.endswith("keyword"):
            owner.__kwdefaults__[key] = value


def outcome(call, count, stride, start, out, source, memory):
    """What one launch leaves in memory, or what it raises."""
    whole = np.arange(48) if memory != "device" else ht.array(np.arange(48))
    if memory == "read-only":
        whole.flags.writeable = False
    strides = [] if stride is None else [stride]
    try:
        call(count)(whole[out], whole[source], *strides, **{"start": start} if start else {})
        return np.asarray(whole).tolist()
    except IndexError:  # any of the failing work-items may be the one that reports
        return IndexError
    except Exception as error:
        return type(error), str(error)


@given(st.lists(st.lists(changes, min_size=1, max_size=2), min_size=3, max_size=8))
@example([[("stride", 0)], [("count", 1)], [("count", 2)]])
@example([[("helper's keyword", 5)], [("kernel's keyword", 2)], [("weight", "deleted")]])
@example([[("reload", "positional")], [("reload", "swapped")], [("reload", None)]])
def test_fast_paths_change_no_outcome(hetero_device, steps):
    function, launch = define(SOURCE, OFFSET=0)(), dict(FIRST)
    fast = ht.kernel(function)
    for step in [[], *steps]:
        for name, value in step:
            change(function, launch, name, value)
        expected = outcome(ht.kernel(function).__getitem__, **launch)  # a first launch
        for _ in range(5):  # enough for each kind of fast path to be made
            assert outcome(fast.__getitem__, **launch) == expected


@ht.kernel
def strided(a, step, shift):
    a[ht.global_id() * step + shift] += 1


@pytest.mark.parametrize("lengths", [[8] * 12, range(20, 8, -1)])
def test_a_race_is_refused_on_a_fast_path(hetero_device, monkeypatch, lengths):
    kernel, a = ht.kernel(strided.__wrapped__), ht.zeros(100, np.int64)
    for length in lengths:
        kernel[length](a, 1, 0)
    monkeypatch.setattr(launcher, "submit", None)  # so the slow path cannot run anything
    kernel[8](a, 2, 1)
    with pytest.raises(ht.CompileError, match="same element"):
        kernel[8](a, 0, 1)
    assert a.numpy().sum() == sum(lengths) + 8


@pytest.mark.parametrize("lengths", [[8] * 12, range(20, 8, -1)])
@pytest.mark.parametrize(
    "test", ["scalar_2 != 7", "size_0 != 7", "shape_0_0 != 7", "array_0.shape != (7,)"]
)
def test_a_new_requirement_is_guarded_by_every_stub(hetero_device, monkeypatch, lengths, test):
    def no_seven(launch):
        yield rules.Rule(test, {"array_0": launch.arguments.arrays[0]}, lambda: int("seven"))

    kernel, a = ht.kernel(strided.__wrapped__), ht.zeros(100, np.int64)
    rules.requirement(no_seven)
    try:
        for length in lengths:
            kernel[length](a, 1, 0)
        monkeypatch.setattr(launcher, "submit", None)  # so the slow path cannot run anything
        kernel[8](a, 1, 1)
        arguments = {"scalar_2": (8, a, 7), "size_0": (7, a, 0)}
        length, array, shift = arguments.get(test.split()[0], (6, a[:7], 0))
        with pytest.raises(ValueError, match="seven"):
            kernel[length](array, 1, shift)
    finally:
        rules.REQUIREMENTS.remove(no_seven)


@pytest.mark.parametrize("source", [slice(0, 48, 2), slice(1, 48, 2), slice(48, 96, 2)])
def test_a_stub_for_one_shape_makes_no_slow_test_of_overlap(monkeypatch, source):
    kernel, whole = ht.kernel(add.__wrapped__), np.ones(96, int)
    with ht.device("cpu"):
        for _ in range(8):
            kernel[6](whole[:48:2], whole[source], whole[source])
        monkeypatch.setattr(np, "shares_memory", None)
        monkeypatch.setattr(launcher, "submit", None)
        kernel[6](whole[:48:2], whole[source], whole[source])
    assert whole[0] == (2 if source.start else 2**9)


def test_scalars_that_cannot_cause_a_race_are_not_judged_again(monkeypatch):
    @ht.kernel
    def update(a, b, step, shift, limit):
        i = ht.global_id()
        a[2 * i + shift] += limit
        if b[i * step] < limit:
            b[i * step] += shift

    simulations, simulation = [], races.Simulation
    monkeypatch.setattr(
        races, "Simulation", lambda *given: simulations.append(1) or simulation(*given)
    )
    a, b = np.zeros((2, 100))
    for shift in range(20):
        update[8](a, b, 3, shift, shift / 2)
    assert len(simulations) == 1


def test_the_random_search_reaches_both_kinds_of_fast_path(hetero_device, monkeypatch):
    function, slow, resized = define(SOURCE, OFFSET=0)(), [], []
    submit, run = launcher.submit, Resizings.run
    fast = ht.kernel(function)
    monkeypatch.setattr(launcher, "submit", lambda *given: slow.append(1) or submit(*given))
    monkeypatch.setattr(Resizings, "run", lambda *given: resized.append(run(*given)) or resized[-1])
    for count in (6, 7):
        for _ in range(5):
            outcome(fast.__getitem__, **FIRST | {"count": count})
    assert len(slow) < 5 and len(resized) < 10


@pytest.mark.parametrize("shape", [(2**48, 2**48), (2**16,) * 4, (2**31, 2**31 + 1)])
def test_too_many_work_items(shape):
    with pytest.raises(ValueError, match=r"2\*\*62 work-items"):
        strided[shape]
