"""The dispatcher's rules, with a real second device in the GPU's place and a scripted clock."""

import numpy as np
import pytest

import hetero as ht
from hetero.runtime import registry
from hetero.runtime.device.devices import state_of
from hetero.runtime.placement import calibration, dispatcher
from tests.runtime.test_devices import weakened


def heavy(out, a):
    i = ht.global_id()
    x = a[i]
    for _ in range(20):
        x = np.sin(x)
    out[i] = x


class Bench:
    def __init__(self, monkeypatch, gpu):
        self.gpu, self.seconds, self.ran_on = gpu, {}, []
        self.kernel, self.a = ht.kernel(heavy), np.ones(1000, np.float32)
        submit = dispatcher.submit

        def timed(launch, device):
            self.ran_on.append(device.name)
            return submit(launch, device)._replace(seconds=self.seconds[device.name], repeat=None)

        monkeypatch.setattr(dispatcher, "submit", timed)
        monkeypatch.setattr(calibration, "measure", lambda device: None)
        monkeypatch.setattr(registry, "gpus", lambda: iter([self.gpu]))

    def run(self, count, *, cpu, gpu):
        self.seconds = {"cpu": cpu, self.gpu.name: gpu}
        out = np.zeros_like(self.a)
        for _ in range(count):
            self.kernel[1000](out, self.a)
        np.testing.assert_allclose(out, 0.3402, rtol=0.05)
        return self.kernel[1000].explain(out, self.a)


@pytest.fixture
def bench(monkeypatch, other_device):
    return Bench(monkeypatch, weakened(other_device, is_gpu=True))


def test_a_quick_kernel_never_starts_a_gpu(bench):
    assert "less than a trip" in bench.run(50, cpu=1e-5, gpu=1e-6).reason
    assert set(bench.ran_on) == {"cpu"}


def test_a_slow_kernel_moves_once_it_is_repeated(bench):
    assert "not yet repay" in bench.run(2, cpu=0.1, gpu=0.001).reason
    assert bench.run(8, cpu=0.1, gpu=0.001).device is bench.gpu
    assert bench.ran_on[:3] == ["cpu"] * 3 and bench.ran_on[-4:] == [bench.gpu.name] * 4


def test_a_gpu_that_turns_out_slower_is_left(bench):
    assert bench.run(12, cpu=0.1, gpu=0.5).device.name == "cpu"
    assert bench.ran_on.count(bench.gpu.name) == 2


def test_precision_is_never_lowered(bench):
    bench.gpu, bench.a = weakened(bench.gpu, supports_float64=False), np.ones(1000)
    assert "no GPU that can run it" in bench.run(10, cpu=0.1, gpu=0.001).reason


def test_a_gpu_that_fails_is_passed_over_aloud(bench, monkeypatch):
    def fail(program):
        raise ht.DeviceError("injected")

    monkeypatch.setattr(state_of(bench.gpu), "load", fail)
    with pytest.warns(ht.KernelWarning, match="stays on the CPU.*injected"):
        assert bench.run(10, cpu=0.1, gpu=0.001).device.name == "cpu"
    assert bench.ran_on.count(bench.gpu.name) == 1


def counted(out, rounds):
    for k in range(rounds):
        out[ht.global_id()] += k


def uncounted(out, rounds):
    for k in range(rounds):
        if out[ht.global_id()] > k:
            break
        out[ht.global_id()] += k


def test_only_a_cost_that_can_be_counted_sends_a_first_launch_to_a_gpu(bench):
    def choice(function, rounds):
        return ht.kernel(function)[10**6].explain(np.zeros(10**6, np.float32), rounds).device

    assert choice(counted, 10**8) is bench.gpu
    assert choice(counted, 100).name == choice(uncounted, 10**8).name == "cpu"


def test_rates_are_measured_once_and_kept(hetero_device, monkeypatch, tmp_path):
    monkeypatch.setenv("HETERO_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(calibration, "_known", {})
    assert not calibration.of(hetero_device).is_measured
    calibration.measure(hetero_device)
    measured = calibration._known.pop(hetero_device)
    assert measured.is_measured and min(measured) > 0 and calibration.of(hetero_device) == measured
