"""Finding and choosing devices, broken drivers, the disk cache, and the pytest plugin."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hetero as ht
from tests.helpers import add, python, script, weakened

DOUBLE = """
    import sys

    @ht.kernel
    def double(a):
        a[ht.global_id()] *= 2

    a = np.arange(3)
    double[3](a)
    print(a, "numba" in sys.modules)
"""


def test_facts(hetero_device):
    assert hetero_device in ht.devices(hetero_device.backend)
    assert ht.device(f" {hetero_device.name.upper()} ") is hetero_device is ht.current_device()
    assert hetero_device.model and hetero_device.memory > hetero_device.local_memory >= 16384
    assert hetero_device.max_group_size >= 64
    assert (
        1
        <= hetero_device.preferred_width(np.float64)
        <= hetero_device.preferred_width("uint8")
        <= 16
    )


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "opencl:x", "cpu:1", ""])
def test_a_missing_device(name):
    with pytest.raises(ht.DeviceError, match="there is no device"):
        ht.device(name)


def test_the_order_of_choice(other_device, monkeypatch):
    host, there = np.zeros(3), ht.zeros(3, device=other_device)

    def chosen(*arrays):
        return add[3].explain(*arrays).device.name

    assert ht.current_device() is None and chosen(host, host, host) == "cpu"
    monkeypatch.setenv("HETERO_DEVICE", other_device.name)
    assert chosen(host, host, host) == ht.zeros(1).device.name == other_device.name
    with ht.device("cpu"):
        assert chosen(host, host, host) == "cpu"
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(ht.current_device).result() is other_device
        with pytest.raises(ht.DeviceError, match=f"`out` is on {other_device}.*`with` names cpu"):
            add[3](there, host, host)
        assert there[::2].numpy().tolist() == [0, 0]
    monkeypatch.setenv("HETERO_DEVICE", "cpu")
    assert chosen(there, host, host) == other_device.name
    with pytest.raises(ht.DeviceError, match="`a` is on cpu"):
        add[3](there, ht.zeros(3), host)


def test_a_repeated_launch_notices_a_new_setting(monkeypatch):
    a = np.zeros(3)
    for _ in range(4):
        add[3](a, a, a)
    monkeypatch.setenv("HETERO_DEVICE", "cuda:99")
    with pytest.raises(ht.DeviceError, match="HETERO_DEVICE"):
        add[3](a, a, a)


def test_a_device_without_float64(hetero_device):
    @ht.kernel
    def thirds(out, a, scale):
        i = ht.global_id()
        out[i] = a[i] / 3 * scale + 0.1

    out, a = np.zeros(3, np.float32), np.arange(3)
    with weakened(hetero_device, supports_float64=False):
        thirds[3](out, a, 2.0)
        assert "double" not in thirds[3].source(out, a, 2.0) and "float64" not in thirds[3].source(
            out, a, 2.0
        )
        with pytest.raises(ht.DeviceError, match="`out` is float64"):
            thirds[3](np.zeros(3), a, 2.0)
        with pytest.raises(ht.DeviceError, match="no float64"):
            ht.zeros(3)
    np.testing.assert_allclose(out, a / 3 * 2 + 0.1, rtol=1e-6)


def test_a_device_that_cannot_be_exact(hetero_device):
    with (
        weakened(hetero_device, supports_exact=False),
        pytest.raises(ht.DeviceError, match="exact"),
    ):
        ht.kernel(precision="exact")(add.__wrapped__)[3](*np.zeros((3, 3)))


def test_importing_loads_no_backend():
    heavy = ("numba", "llvmlite", "pyopencl", "cuda.bindings")
    code = f"import sys, hetero; print([name for name in {heavy} if name in sys.modules])"
    assert python("-c", code).stdout == "[]\n"


def test_broken_drivers_leave_the_cpu_working(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise OSError('the library is damaged')")
    path = script(tmp_path, DOUBLE + "    import hetero.__main__\n    hetero.__main__.main()")
    text = " ".join(python(path, CUDA_VISIBLE_DEVICES="").stdout.split())
    assert text.startswith("[0 2 4]")
    assert "cuda not usable" in text and "the library is damaged" in text


def test_a_device_that_cannot_build_is_reported_and_not_listed(tmp_path):
    if not ht.devices("opencl"):
        pytest.skip("there is no OpenCL driver")
    path = script(
        tmp_path,
        """
        from hetero.backends.opencl import hardware
        hardware._PROBE = "not OpenCL C"
        assert ht.devices("opencl") == []
        ht.device("opencl")
        """,
    )
    assert "DeviceError: the OpenCL driver cannot build for" in python(path, check=False).stderr


def test_the_cache_spares_numba_and_survives_damage(tmp_path):
    path, cache = script(tmp_path, DOUBLE), tmp_path / "cache"
    with ThreadPoolExecutor(3) as threads:
        outputs = threads.map(lambda _: python(path, HETERO_CACHE_DIR=cache).stdout, range(3))
        assert all(output.startswith("[0 2 4]") for output in outputs)
    assert python(path, HETERO_CACHE_DIR=cache).stdout == "[0 2 4] False\n"
    assert cache.stat().st_mode & 0o077 == 0
    for number, entry in enumerate((cache / "kernels").iterdir()):
        content = entry.read_bytes()
        entry.write_bytes([content[:-9] + b"scribbled", content[:50], b""][number % 3])
    assert python(path, HETERO_CACHE_DIR=cache).stdout == "[0 2 4] True\n"
    assert python(path, HETERO_CACHE_DIR=cache).stdout == "[0 2 4] False\n"
    (cache / "kernels").chmod(0o777)  # others could have put code there
    assert python(path, HETERO_CACHE_DIR=cache).stdout == "[0 2 4] True\n"


def test_a_cache_folder_that_cannot_be_made(tmp_path):
    path = script(tmp_path, DOUBLE)
    assert python(path, HETERO_CACHE_DIR=path / "cache").stdout == "[0 2 4] True\n"


def test_a_wrong_number_of_threads(tmp_path):
    result = python(script(tmp_path, DOUBLE), check=False, HETERO_NUM_THREADS="many")
    assert "HETERO_NUM_THREADS must be" in result.stderr


def test_the_plugin(pytester, pytestconfig):
    pytester.makepyfile(
        """
        import hetero as ht

        def test_current(hetero_device):
            assert ht.current_device() is hetero_device
        """
    )
    plugin = (
        [] if pytestconfig.pluginmanager.has_plugin("hetero") else ["-p", "hetero.pytest_plugin"]
    )
    absent = sum(not ht.devices(backend) for backend in ("cuda", "opencl"))
    pytester.runpytest_subprocess(*plugin).assert_outcomes(passed=len(ht.devices()), skipped=absent)
    pytester.runpytest_subprocess(*plugin, "--hetero-device", "CPU").assert_outcomes(passed=1)
    result = pytester.runpytest_subprocess(
        *plugin, "--hetero-device=cpu", "--hetero-device=cuda:99"
    )
    assert result.ret != 0 and "no device 'cuda:99'" in result.stderr.str()
