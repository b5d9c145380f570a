"""A fork at any moment neither hangs nor shows half-done work."""

import os

import pytest

from tests.helpers import python, script

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")

START = """
import logging, os, signal, threading, time

@ht.kernel
def increment(a):
    a[ht.global_id()] += 1

def in_child(check):
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            print(check(), flush=True)
        except ht.Error as error:
            print("refused" if "forked" in str(error) else error, flush=True)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def is_whole(a):
    values = np.asarray(a)
    return values.min() == values.max()

def is_usable():
    a = ht.zeros(2**18, np.int32)
    increment[a.shape](a)
    return (a.numpy() == 1).all()
"""


def run(folder, text, **environment):
    path = script(folder, START + text)
    return python(path, HETERO_DEVICE="cpu", HETERO_NUM_THREADS=3, **environment).stdout.split()


def test_a_fork_during_the_first_compile(tmp_path):
    text = """
threads = [threading.Thread(target=each) for each in (is_usable, lambda: (ht.spread, ht.reduce))]
for thread in threads:
    thread.start()
for _ in range(3):
    time.sleep(0.05)
    in_child(lambda: is_usable() and ht.reduce(np.ones(5)) == 5 and bool(ht.spread))
"""
    assert run(tmp_path, text, HETERO_CACHE_DIR=tmp_path / "cache") == ["True"] * 3


def test_a_fork_during_a_graph(tmp_path):
    text = """
a, other = ht.zeros(2**16, np.int64), ht.full(4, 5)
with ht.capture() as graph:
    increment[a.shape](a)
    ht.copy(ht.empty(4, other.dtype), other)
graph.run(times=3)
in_child(lambda: (a.numpy() == 3).all())
graph.run(times=10**12)
for use in (a.numpy, a[1:].copy, lambda: increment[a.shape](a), graph.run):
    in_child(use)
in_child(lambda: is_usable() and (other.numpy() == 5).all())
"""
    assert run(tmp_path, text) == ["True", *["refused"] * 4, "True"]


def test_a_fork_while_threads_launch_and_copy(tmp_path):
    text = """
is_usable()
host, a, b = np.zeros(2**21, np.int32), ht.zeros(2**21, np.int32), ht.zeros(2**21, np.int32)
found, is_wanted = ht.List(np.int32), True

@ht.kernel
def find(found):
    found.append(ht.global_id())

def repeat(step):
    while is_wanted:
        step()

steps = [
    lambda: increment[host.shape](host),
    lambda: (increment[a.shape](a), ht.copy(b, a)),
    lambda: find[3](found),
]
for step in steps * 3:
    step()
for step in steps:
    threading.Thread(target=repeat, args=[step]).start()

def check():
    find[3](found)
    return all(map(is_whole, (host, a, b))) and len(found) == len(found.numpy()) and is_usable()

try:
    for _ in range(20):
        in_child(check)
finally:
    is_wanted = False
"""
    assert run(tmp_path, text) == ["True"] * 20


def test_a_fork_during_an_endless_launch(tmp_path):
    text = """
@ht.kernel
def endless(a):
    while True:
        a[ht.global_id()] += 1

from hetero.runtime.device.devices import state_of

a, other = ht.zeros(64, np.int64), ht.full(4, 5)
is_usable()
threading.Thread(target=endless[64], args=[a], daemon=True).start()
while not state_of(a.device).stream.writing:
    time.sleep(0.01)

def check():
    print(is_usable() and (other.numpy() == 5).all())
    a.numpy()

in_child(check)
os._exit(0)
"""
    assert run(tmp_path, text) == ["True", "refused"]
