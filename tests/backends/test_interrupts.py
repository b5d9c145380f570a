"""Ctrl-C. Each script sends it to itself, from another process, as a terminal or Jupyter does."""

import os

import pytest

from tests.helpers import python, script

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the scripts use POSIX signals")

START = """
import os, signal, subprocess, time

signal.signal(signal.SIGINT, signal.default_int_handler)

@ht.kernel
def endless(a, go):
    i = ht.global_id()
    while go:
        a[i] = a[i] * 3 + 1

@ht.kernel
def churn(a, rounds):
    i = ht.global_id()
    value = a[i]
    for _ in range(rounds):
        value = (value ^ (value >> 7)) * 1664525 + 1
    a[i] = value

@ht.kernel
def increment(a):
    a[ht.global_id()] += 1

def interrupt(name, work):
    sender = subprocess.Popen(["sh", "-c", f"sleep 0.2; kill -INT {os.getpid()}"])
    try:
        work()
    except KeyboardInterrupt:
        print(name)
    sender.wait()

def check_usable():
    a = ht.zeros(2**18, np.int32)
    increment[a.shape](a)
    assert (a.numpy() == 1).all()
"""


def run(folder, text, device="cpu", threads=3):
    path = script(folder, START + text)
    return python(path, HETERO_DEVICE=device, HETERO_NUM_THREADS=threads).stdout.split()


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_any_kernel_on_the_cpu(tmp_path, threads):
    text = """
@ht.kernel(group=32)
def together(a, go):
    shared = ht.local_array(32, np.int32)
    while go:
        shared[ht.local_id()] = a[ht.global_id()]
        ht.barrier()
        a[ht.global_id()] = shared[31 - ht.local_id()] + 1
        ht.barrier()

@ht.kernel
def only_last(a, go):
    i = ht.global_id()
    while go and i == len(a) - 1:
        a[i] += 1

@ht.kernel
def nested(a, rounds):
    for j in range(rounds):
        for k in range(j, 0, -3):
            a[ht.global_id()] ^= a[ht.global_id()] // 3 + k

@ht.kernel
def wide(a):
    y, x = ht.global_id(0), ht.global_id(1)
    if (y * 31 + x) * (x ^ y) == 12345:
        ht.atomic_add(a, 0, 1)

for size in (32, 2**16):
    for a in (np.zeros(size, np.int32), ht.zeros(size, np.int32)):
        for kernel, stop, go in [
            (endless, False, True), (together, False, True), (only_last, False, True),
            (churn, 1, 2**60), (nested, 1, 2**20),
        ]:
            if (size == 32) == isinstance(a, np.ndarray) or kernel is endless:
                for _ in range(3):
                    kernel[size](a, stop)
                interrupt("stopped", lambda: kernel[size](a, go))
                check_usable()
wide[2**30, 2**30].source(a)
interrupt("stopped", lambda: wide[2**30, 2**30](a))
with ht.capture() as graph:
    wide[2**30, 2**30](a)
interrupt("stopped", lambda: graph.run().wait())
check_usable()
"""
    assert run(tmp_path, text, threads=threads) == ["stopped"] * 14


def test_ctrl_c_during_the_first_compile_leaves_numba_usable(tmp_path):
    text = """
import sys

class Saboteur:
    def find_spec(self, name, *_):
        if name in ("numba.core.types.functions", "numba.cpython.builtins") and name not in hit:
            hit.append(name)
            signal.raise_signal(signal.SIGINT)

hit = []
sys.meta_path.insert(0, Saboteur())
for _ in range(3):
    try:
        check_usable()
        print("usable")
    except KeyboardInterrupt:
        print("stopped")
"""
    path = script(tmp_path, START + text)
    printed = python(path, HETERO_DEVICE="cpu", HETERO_CACHE_DIR=tmp_path / "cache").stdout.split()
    assert (printed[0], printed[-1]) == ("stopped", "usable")


def test_ctrl_c_ends_an_endless_graph_on_the_cpu(tmp_path):
    text = """
a = ht.zeros(2**16, np.int32)
with ht.capture() as graph:
    endless[a.shape](a, True)
with ht.capture() as outer:
    graph.run(times=10**6)
for each in (graph, outer):
    event = each.run()
    interrupt("stopped", a.numpy)
    check_usable()
    try:
        event.wait()
    except ht.Error as error:
        print("Ctrl-C" in str(error))
graph.run()  # and the process still ends
"""
    assert run(tmp_path, text) == ["stopped", "True"] * 2


@pytest.mark.parametrize(("name", "sees_whole"), [("INT", "False"), ("TERM", "True")])
def test_a_handler_that_returns_leaves_the_result_whole(tmp_path, name, sees_whole):
    """Only Ctrl-C's runs in the middle of a launch. Another may be there to save the arrays."""
    text = f"""
def timed(rounds):
    a, start = ht.array(np.arange(4096, dtype=np.int32)), time.perf_counter()
    churn[a.shape](a, rounds)
    return time.perf_counter() - start, a.numpy()

rounds, seen = 1000, []
timed(rounds)
while (outcome := timed(rounds))[0] < 1:
    rounds *= 2
a = ht.array(np.arange(4096, dtype=np.int32))
signal.signal(signal.SIG{name}, lambda *_: seen.append(a.numpy()))
sender = subprocess.Popen(["sh", "-c", f"sleep 0.05; kill -{name} {{os.getpid()}}"])
churn[a.shape](a, rounds)
sender.wait()
print((a.numpy() == outcome[1]).all(), *[(each == outcome[1]).all() for each in seen])
"""
    assert run(tmp_path, text) == ["True", sees_whole]


def test_a_failure_before_ctrl_c_is_not_raised_later(tmp_path):
    text = """
@ht.kernel
def fail_and_spin(a, place, go):
    if ht.global_id() == 0:
        a[a[0] + place] = 0
    while go:
        ht.atomic_add(a, 1, 1)

a = np.zeros(4, np.int64)
fail_and_spin[2**18](a, 0, False)
interrupt("stopped", lambda: fail_and_spin[2**18](a, 9, True))
fail_and_spin[2**18](a, 0, False)
"""
    assert run(tmp_path, text) == ["stopped"]


def test_ctrl_c_interrupts_every_wait_for_a_device(hetero_device, tmp_path):
    """The kernel runs for hours, and the process ends without it."""
    if hetero_device.name == "cpu" or hetero_device.model == "Oclgrind Simulator":
        pytest.skip("a launch runs on the calling thread")
    if hetero_device.backend == "opencl" and "llvmpipe" in hetero_device.model:
        pytest.skip("llvmpipe cuts long loops short")
    text = """
a, host, large = ht.zeros(64, np.int32), np.zeros(64, np.int32), np.zeros(2**22, np.int32)
b, stream = ht.array(large), ht.Stream()
for each in (a, a, a, host):
    churn[64](each, 1)
churn[64](a, 2**44)
interrupt("read", a.numpy)
interrupt("synchronize", ht.synchronize)
interrupt("launch", lambda: churn[64](host, 1))
interrupt("assign", lambda: b.__setitem__(..., large))
with stream:
    interrupt("event", lambda: ht.copy(host, a).wait())
interrupt("stream", stream.synchronize)
if ht.current_device().backend == "opencl" and "NVIDIA" in ht.current_device().model:
    print(end="", flush=True)
    os._exit(0)  # that driver makes an ordinary exit wait for the kernel
"""
    waits = ["read", "synchronize", "launch", "assign", "event", "stream"]
    assert run(tmp_path, text, hetero_device.name) == waits
