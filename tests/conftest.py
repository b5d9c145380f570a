import gc
import os
import shutil
import signal
import tempfile
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import hetero as ht
from hetero.compiler.frontend import translate
from hetero.runtime.device.devices import state_of

pytest_plugins = ["pytester"]

# Compilers make many small objects. By default a tenth of the suite's time goes on collecting them.
gc.set_threshold(10_000, 20, 100)

# HYPOTHESIS_PROFILE=thorough searches for longer, and from a new seed each time.
settings.register_profile(
    "seeded",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), max_examples=1000, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


def pytest_configure(config):
    """An empty cache, so that the compiler is what gets tested. Workers inherit it."""
    # A shell starts a background job with Ctrl-C ignored. Scripts that tests interrupt would
    # inherit that, and never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.pop("HETERO_DEVICE", None)
    os.environ["HETERO_VERIFY_IR"] = "1"
    if not hasattr(config, "workerinput"):
        folder = os.environ["HETERO_CACHE_DIR"] = tempfile.mkdtemp(prefix="hetero-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(autouse=True, scope="session")
def exact_simulator():
    """Oclgrind and llvmpipe compute with the host's floats, which are exact, but do not say so."""
    for device in ht.devices("opencl"):
        if device.model == "Oclgrind Simulator" or "llvmpipe" in device.model:
            state_of(device).properties = state_of(device).properties._replace(supports_exact=True)


def pytest_terminal_summary(terminalreporter):
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])]
    for reason in sorted(set(reasons)):
        terminalreporter.write_line(f"{reasons.count(reason)} x {reason}", yellow=True)


@pytest.fixture
def other_device():
    """Any device but the CPU."""
    others = [device for device in ht.devices() if device.name != "cpu"]
    if not others:
        pytest.skip("there is no device but the CPU")
    return others[0]


@pytest.fixture
def gpu():
    if not ht.devices("cuda"):
        pytest.skip("there is no NVIDIA GPU")
    return ht.device("cuda")


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """A function that counts the kernels that have been translated, with an empty disk cache."""
    monkeypatch.setenv("HETERO_CACHE_DIR", str(tmp_path))
    spy = mock.Mock(wraps=translate.translate)
    monkeypatch.setattr(translate, "translate", spy)
    return lambda: sum(
        not each.args[0].__module__.startswith("hetero") for each in spy.call_args_list
    )
