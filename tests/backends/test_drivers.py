"""What OpenCL drivers lack, put off or get wrong, and how GPUs are told apart."""

import sys
import time
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import hetero as ht
from hetero.backends.interface import pci_identity
from hetero.backends.opencl.identity import NVIDIA, identities
from hetero.backends.opencl.queue import OpenCLEvent
from hetero.runtime import registry
from hetero.runtime.device.devices import Device, state_of
from tests.helpers import add, gather, python, script, weakened

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it sets limits as Linux does")


@pytest.fixture
def opencl(hetero_device):
    if hetero_device.backend != "opencl":
        pytest.skip("it is a test of OpenCL")
    return hetero_device


class Modest:
    """A real OpenCL device that owns up to neither float64 nor 64-bit atomics."""

    def __init__(self, real):
        self.real = real
        kept = (each for each in real.extensions.split() if "64" not in each)
        self.extensions = " ".join(kept)

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.fixture
def modest(opencl):
    real = state_of(opencl).hardware
    hardware = type(real)(Modest(real._device), real.properties.identity)
    hardware._device = real._device
    with Device(opencl.name, hardware) as device:
        yield device


@pytest.mark.parametrize("precision", ["standard", "exact"])
def test_a_sum_of_floats_keeps_the_order_of_its_loop(hetero_device, precision):
    @ht.kernel(precision=precision)
    def totals(out, a):
        total = np.float32(0)
        for k in range(a.shape[1]):
            total += a[ht.global_id(), k]
        out[ht.global_id()] = total

    a, out = np.random.default_rng(0).random((3, 5000), np.float32), np.zeros(3, np.float32)
    totals[3](out, a)
    assert np.array_equal(out, a.cumsum(axis=1)[:, -1])


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16])
def test_a_float_constant_is_joined_with_a_narrow_integer(hetero_device, dtype):
    @ht.kernel
    def at_least_three(out, a):
        i = ht.global_id()
        out[i] = max(np.float32(3), np.float32(a[i]))

    a, out = np.array([0, 7, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), np.zeros(4, "f4")
    at_least_three[4](out, a)
    assert np.array_equal(out, np.maximum(a, 3))


def test_a_long_loop_is_never_cut_short_in_silence(hetero_device):
    @ht.kernel
    def count(last, rounds):
        for k in range(rounds):
            last[ht.global_id()] = k

    count[1](last := np.zeros(1, int), 60_000)
    assert last == 59_999
    if state_of(hetero_device).hardware.compiler.target.thread_workarounds:
        with pytest.raises(ht.DeviceError, match=r"`count`.*cut its loops short"):
            count[1](last, 10**6)
    else:
        count[1](last, 10**6)
        assert last == 10**6 - 1


def test_a_modest_device_runs_the_library(modest):
    host = np.random.default_rng(0).integers(-9, 9, 70_001, np.int32)
    whole, real = ht.array(host), ht.array(host, np.float32)
    assert ht.reduce(whole).item() == ht.reduce(real).item() == host.sum()
    assert ht.reduce(ht.array(host * np.int64(2**40)), "max").item() == 8 * 2**40
    assert np.array_equal(ht.scan(whole), host.cumsum())
    assert np.array_equal(ht.scan(real), host.cumsum())
    assert np.array_equal(ht.layout.interleave([real, real]), np.c_[host, host])


def test_a_modest_device_draws_appends_prints_and_reports(modest, capsys):
    @ht.kernel
    def draw(found, calls):
        i = ht.global_id()
        x = ht.random.uniform(7, i)
        if ht.atomic_add(calls, i, 1) == 0 and x < 0.5:
            found.append(x)
        if i == 3:
            print(i * 2**40, 0.5)

    def drawn(device):
        found, calls = ht.List(np.float32, capacity=1), np.zeros(50_000, np.int32)
        with device:
            draw[calls.shape](found, calls)
        return found.numpy()

    expected = drawn(ht.device("cpu"))
    assert np.array_equal(drawn(modest), expected)
    assert np.array_equal(drawn(ht.spread([modest], tile=20_000)), expected)
    assert capsys.readouterr().out == f"{3 * 2**40} 0.5\n" * 3
    with pytest.raises(IndexError, match=str(2**40)):
        gather[2](np.zeros(2, "f4"), np.zeros(5, "f4"), np.array([1, 2**40]))


def test_a_modest_device_names_what_it_lacks(modest):
    @ht.kernel
    def count(total):
        ht.atomic_add(total, 0, ht.global_id() >= 0)

    with pytest.raises(ht.DeviceError, match="no 64-bit atomics, which `total` needs"):
        count[5](np.zeros(1, np.int64))
    with pytest.raises(ht.DeviceError, match="`total` is float64"):
        count[5](np.zeros(1))
    for dtype in (np.int32, np.uint32, np.float32):
        count[5](total := np.zeros(1, dtype))
        assert total == 5


def test_new_arrays_pass_over_a_gpu_without_float64(other_device, monkeypatch):
    single = weakened(other_device, is_gpu=True, supports_float64=False)
    double = weakened(other_device, is_gpu=True, supports_float64=True)
    monkeypatch.setattr(registry, "gpus", lambda: iter([single]))
    assert ht.zeros(3).device is ht.array([1]).device is ht.device("cpu")
    monkeypatch.setattr(registry, "gpus", lambda: iter([single, double]))
    assert ht.zeros(3).device is ht.array([1]).device is double


def test_gpus_on_one_bus_are_told_apart():
    def nvidia(slot):
        return SimpleNamespace(
            type=cl.device_type.GPU,
            extensions=NVIDIA,
            pci_domain_id_nv=0,
            pci_bus_id_nv=0,
            pci_slot_id_nv=slot << 3,
        )

    first, second, twin = identities([nvidia(0x1B), nvidia(0x1C), nvidia(0x1C)])
    assert (first, second) == (pci_identity(0, 0, 0x1B), pci_identity(0, 0, 0x1C))
    assert len({first, second, twin}) == 3


def test_both_of_nvidias_drivers_give_a_gpu_one_identity(gpu):
    twins = [each for each in ht.devices("opencl") if each.model == gpu.model]
    if not twins:
        pytest.skip("there is no OpenCL driver for the GPU")
    assert state_of(gpu).properties.identity in {
        state_of(each).properties.identity for each in twins
    }


def test_a_launch_runs_though_nothing_waits_for_it(opencl):
    a = ht.full(100, 1, np.int32)
    for _ in range(4):  # the last goes through a launch stub
        opencl.synchronize()
        add[100](a, a, a)
    # Another queue of the driver, which neither waits for the launch's nor flushes it.
    queue, seen = state_of(opencl).hardware._housekeeping, np.zeros(100, np.int32)
    deadline = time.monotonic() + 30
    while (seen != 16).any() and time.monotonic() < deadline:
        cl.enqueue_copy(queue, seen, a._region.storage.memory.handle)
    assert (seen == 16).all()


@pytest.mark.parametrize(
    ("status", "error"),
    [("OUT_OF_RESOURCES", ht.DeviceError), ("MEM_OBJECT_ALLOCATION_FAILURE", MemoryError)],
)
def test_a_command_that_failed_is_not_done(opencl, status, error):
    event = cl.UserEvent(state_of(opencl).hardware._context)
    assert not OpenCLEvent(event).done()
    event.set_status(cl.command_execution_status.COMPLETE)
    assert OpenCLEvent(event).done()
    failed = SimpleNamespace(command_execution_status=getattr(cl.status_code, status))
    with pytest.raises(error, match=status):
        OpenCLEvent(failed).done()


@on_linux
def test_a_shortage_of_the_hosts_memory(opencl, tmp_path):
    if state_of(opencl).properties.is_gpu:
        pytest.skip("the device has memory of its own")
    path = script(
        tmp_path,
        """
        import resource
        from tests.helpers import add

        small, large = ht.full(3, 1, np.uint8), np.zeros(2**30, np.uint8)
        add[3](small, small, small)
        ht.synchronize()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, resource.RLIM_INFINITY))
        for attempt in (
            lambda: ht.zeros(2**30, np.uint8),
            lambda: ht.array(large),
            lambda: ht.pinned(2**30, np.uint8),
            lambda: add[large.shape](large, large, large),
        ):
            try:
                attempt()
            except MemoryError:
                print("refused")
        add[3](small, small, small)
        print(small[0])
        """,
    )
    assert python(path, HETERO_DEVICE=opencl).stdout.split() == ["refused"] * 4 + ["4"]


ADD = """
    from tests.helpers import add

    a = np.ones(3, np.int32)
    add[3](a, a, a)
    print(a)
"""


@on_linux
def test_a_home_folder_that_cannot_be_written(opencl, tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "POCL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    path, scratch = script(tmp_path, ADD), tmp_path / "scratch"
    scratch.mkdir()
    result = python(path, HOME=path / "home", TMPDIR=scratch, HETERO_DEVICE=opencl)
    assert result.stdout == "[2 2 2]\n" and not list(scratch.glob("hetero-*"))


def test_a_driver_that_lists_no_device_is_not_said_to_be_missing(opencl, tmp_path):
    path = script(tmp_path, ADD)
    settings = {
        "Portable Computing Language": ("POCL_CACHE_DIR", path / "cache"),
        "rusticl": ("RUSTICL_ENABLE", ""),
    }
    platforms = [each.name for each in cl.get_platforms()]
    if len(platforms) > 1 or platforms[0] not in settings:
        pytest.skip("it needs PoCL or rusticl alone")
    name, value = settings[platforms[0]]
    message = python(path, check=False, HETERO_DEVICE="opencl", **{name: value}).stderr
    assert name in message.splitlines()[-1] and "Install" not in message


PRIVATE = """
    def attempt(length, group, waits):
        @ht.kernel(group=group)
        def pick(out, places):
            i = ht.global_id()
            own = ht.private_array(length, np.int32)
            for k in range(length):
                own[k] = i + k
            if waits:
                ht.barrier()
            out[i] = own[places[i]]

        out, places = np.zeros(1024, np.int32), np.arange(1024) * 7919 % length
        try:
            pick[1024](out, places)
            print(np.array_equal(out, np.arange(1024) + places))
        except ht.DeviceError as error:
            print("`pick`" in str(error) and ("private" in str(error) or "group" in str(error)))

    for form in (16384, 32, False), (16384, 32, True), (4096, 256, True), (1000, 256, True):
        attempt(*form)
"""


@on_linux
@pytest.mark.parametrize("stack", [8 * 2**20, -1], ids=["usual", "unlimited"])
def test_megabytes_of_private_arrays_run_or_are_refused(opencl, tmp_path, stack):
    import resource

    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the limit on the stack cannot be raised")
    restart = (
        f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_STACK, ({stack}, -1)); "
        "os.execv(sys.executable, [sys.executable, sys.argv[1]])"
    )
    path = script(tmp_path, PRIVATE)
    assert python("-c", restart, path, HETERO_DEVICE=opencl).stdout.split() == ["True"] * 4
