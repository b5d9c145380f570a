"""The tables, the notes, the plot and the trace."""

import gc
import json
import pickle
import re
import weakref
from itertools import pairwise

import numpy as np
import pytest

import hetero as ht
from hetero.profiling import ledger, notes, speeds
from hetero.runtime.device.devices import state_of
from tests.helpers import define, need_float64, weakened
from tests.profiling.test_counting import N, bump, calls, ones, scale

_FRESH = """
    def fresh(a):
        a[ht.global_id()] = 1
"""


@pytest.fixture
def report(hetero_device):
    a, b = ones(2)
    with ht.profile() as report:
        for _ in range(3):
            bump[N](a)
            scale[N](b, a)
        ht.array(np.ones(N))
    return report


def events_of(report, folder):
    report.save(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text())["traceEvents"]


def test_the_table(report, hetero_device):
    text = str(report)
    listed = re.findall(rf"(?m)^(\w+) +{hetero_device.name} +3 .*/s +\d+%$", text)
    assert listed == [row.name for row in report.rows]
    assert re.search(r"(?m)^upload ", text)
    assert calls(report.rows) == {"bump": 3, "scale": 3}  # measuring the device has added nothing


def test_the_table_without_room_to_measure(report, monkeypatch):
    def no_room(device):
        raise MemoryError

    monkeypatch.setattr(speeds, "_bandwidth", no_room)
    assert "bump" in str(report)
    assert "%" not in str(report)


def test_html_is_escaped():
    function = define(_FRESH)
    function.__name__ = "<script>"
    with ht.device("cpu"), ht.profile() as report:
        for _ in range(3):
            ht.kernel(function)[N](np.zeros(N))
    assert "<script>" not in report._repr_html_()
    assert report._repr_html_().count("&lt;script&gt;") == 3  # its rows, and a note


def test_the_trace(report, tmp_path):
    kernels = [each for each in events_of(report, tmp_path) if each.get("cat") == "kernel"]
    assert [each["name"] for each in kernels] == ["bump", "scale"] * 3
    assert all(one["ts"] + one["dur"] <= next["ts"] + 0.01 for one, next in pairwise(kernels))
    total = sum(row.seconds for row in report.rows)
    assert sum(each["dur"] for each in kernels) == pytest.approx(1e6 * total, abs=0.01)


def test_the_plot(report, hetero_device):
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    assert report.plot(axes) is axes
    labels = {each.get_text() for each in axes.get_yticklabels()}
    assert {f"{hetero_device} {name}" for name in ("bump", "scale", "upload")} <= labels


def test_a_long_profile_keeps_only_the_start_of_its_timeline(hetero_device, monkeypatch, tmp_path):
    for module in (ledger, notes):
        monkeypatch.setattr(module, "MOST_SPANS", 10)
    (a,) = ones(1)
    bump[N](a)
    with ht.profile() as report:
        for _ in range(50):
            bump[N](a)
    assert calls(report.rows) == {"bump": 50}
    assert sum(each["ph"] == "X" for each in events_of(report, tmp_path)) == 10
    assert "only 10 of 50" in report.notes[0]


def test_it_keeps_no_array_alive(hetero_device):
    host = np.ones(N, np.float32)
    with ht.profile() as report:
        for _ in range(5):
            bump[N](host)
    alive = weakref.ref(host)
    del host
    gc.collect()
    assert alive() is None
    assert calls(report.rows) == {"bump": 5}


def test_a_good_program_gets_no_notes(report):
    assert report.notes == []


def test_an_argument_that_is_uploaded_at_every_step(hetero_device):
    (out,), host = ones(1), np.ones(N, np.float32)
    with ht.profile() as report:
        for _ in range(5):
            scale[N](out, host)
    found = [each for each in report.notes if "`a` of `scale` is a NumPy array" in each]
    assert len(found) == (not state_of(hetero_device).is_host)


def test_an_array_that_is_made_at_every_step(hetero_device):
    host = np.ones(N, np.float32)
    with ht.profile() as report:
        for _ in range(5):
            ht.array(host)
    assert f"16.0 KiB was uploaded to {hetero_device} 5 times" in report.notes[0]


def test_repeated_compiles(hetero_device):
    (a,) = ones(1)
    with ht.profile() as report:
        for _ in range(4):
            ht.kernel(define(_FRESH))[N](a)
    assert calls(report.compiles) == calls(report.rows) == {"fresh": 4}
    assert report.compiles[0].seconds > 0
    assert "`fresh` was compiled 4 times" in report.notes[0]


@pytest.mark.parametrize(("slowdown", "count"), [(2, 0), (32, 1)])
def test_float64_on_a_weak_gpu(monkeypatch, slowdown, count):
    monkeypatch.setattr(speeds, "float64_slowdown", lambda device: slowdown)
    with weakened(ht.device("cpu"), is_gpu=True):
        wide, (a, b) = ht.array(np.ones(N)), ones(2)
        with ht.profile() as report:
            bump[N](wide)
            scale[N](b, a)
    assert ["used by `bump`." in each for each in report.notes] == [True] * count


def test_float64_can_be_measured(hetero_device):
    need_float64()
    assert 0 < speeds.float64_slowdown(hetero_device) < np.inf


def test_misuse(tmp_path):
    report = ht.profile()
    with pytest.raises(ht.Error, match="nothing was profiled"):
        report.save(tmp_path / "trace.json")
    with report:
        assert "still running" in repr(report)
    assert (report.rows, events_of(report, tmp_path)) == ([], [])
    assert str(report).startswith("Profile of")
    with pytest.raises(ht.Error, match="once"), report:
        pass
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(report)


def test_compiled_kernels_have_their_own_names(hetero_device, monkeypatch):
    state, sources = state_of(hetero_device), []
    load = state.load

    def noting(program):
        sources.append(state.hardware.compiler.source(program))
        return load(program)

    first, second = (ht.kernel(define(_FRESH.replace("fresh", e))) for e in ("stepA", "stepB"))
    a, b = ones(2)
    monkeypatch.setattr(state, "load", noting)
    first[N](a)
    with ht.capture():
        first[N](a)
        second[N](b)
    assert "stepA_kernel(" in sources[0]
    assert "stepA_stepB_kernel(" in sources[-1]
