"""Time steps, the limit on memory, graphs, and all that a tape must refuse."""

import gc
import pickle
import threading

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import Storage
from tests.gradients.oracle import check_gradient, numbers, taped
from tests.helpers import add, python, script


@ht.kernel
def diffuse(out, u, k):
    i, j = ht.global_id()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + k[i, j] * (around - 4 * u[i, j]) / 6


@ht.kernel
def wave(before, now, speed):
    i = ht.global_id()
    bend = now[i - 1] - 2 * now[i] + now[(i + 1) % len(now)]
    before[i] = 2 * now[i] - before[i] + speed[i] ** 2 * bend / 4


@ht.kernel
def drive(now, signals, source, t):
    now[3] += source[t % len(source)] * now[4]
    signals[t] = now[7]


@ht.kernel
def next_row(states, t):
    i = ht.global_id()
    states[t + 1, i] = np.sin(states[t, i] + states[t, i - 1])


@ht.kernel
def red_black(u, colour):
    i = ht.global_id() + 1
    if i % 2 == colour:
        u[i] = u[i - 1] * u[i + 1] + u[i] / 8


def swapped(u, k, steps=30):
    v = u.copy()
    for _ in range(steps):
        diffuse[u.shape](v, u, k)
        u, v = v, u
        u[0] = u[1]
    return u


def leapfrog(now, speed):
    before, signals, source = now * 0.5, ht.zeros(40), speed[:5] / 50
    for t in range(40):
        wave[now.shape](before, now, speed)
        before, now = now, before
        drive[1](now, signals, source, t)
    return signals


def with_temporaries(u, k):
    for step in range(25):
        new = ht.empty(u.shape)
        add[u.shape](new, u * k, ht.array(np.full(u.shape, step / 100)))
        u = new / (1 + new.mean())
    return u


def in_one_array(first, k):
    states = ht.zeros((21, len(first)))
    states[0] = first * k
    for t in range(20):
        next_row[len(first)](states, t)
    return states


def in_place(u, k):
    for step in range(12):
        red_black[len(u) - 2](u, step % 2)
        add[u.shape](u, u, u * k)
        u /= 1 + u
    return u


STEPPERS = {
    swapped: ((9, 8), 12 * 576),
    leapfrog: ((32,), 16 * 256),
    with_temporaries: ((32,), 40 * 256),
    in_one_array: ((32,), 6000),
    in_place: ((32,), 8 * 256),
}


@pytest.mark.parametrize("stepper", STEPPERS)
def test_time_steps_with_and_without_a_limit_on_memory(hetero_device, stepper):
    shape, memory = STEPPERS[stepper]
    values = numbers(*shape), numbers(*shape, seed=1)
    whole, limited = (check_gradient(stepper, *values, memory=each) for each in (None, memory))
    np.testing.assert_allclose(limited, whole, rtol=1e-10, atol=1e-12)


@ht.kernel
def diffuse_in_a_disc(out, u, k):
    i, j = ht.global_id()
    if (i - 50) ** 2 + (j - 50) ** 2 < 48**2:
        out[i, j] = u[i + 1, j] * k[i, j] + u[i, j - 1] / 4


@pytest.mark.parametrize("kernel", [diffuse, diffuse_in_a_disc])
def test_large_steps_that_leave_their_edges_alone(hetero_device, kernel):
    def run(u, k):
        v = u * 2
        for step in range(7):
            kernel[u.shape](v, u, k)
            u, v = v, u
            if step == 3:
                u[5] = v[6]
        return u + v

    check_gradient(run, numbers(110, 100), numbers(110, 100, seed=1))


@pytest.fixture
def peak_bytes(monkeypatch):
    """A function that gives the most bytes that arrays have taken at one time."""
    held, peak, make, free = {}, [0], Storage.__init__, Storage.__del__

    def made(self, device, nbytes, *others, **keywords):
        make(self, device, nbytes, *others, **keywords)
        held[id(self)] = nbytes
        peak[0] = max(peak[0], sum(held.values()))

    monkeypatch.setattr(Storage, "__init__", made)
    monkeypatch.setattr(Storage, "__del__", lambda self: (held.pop(id(self), 0), free(self)))
    return lambda: peak[0]


def test_many_steps_stay_within_the_limit(hetero_device, peak_bytes):
    values = [np.float32(numbers(16, 16, seed=each)) for each in range(2)]
    state = values[0].nbytes

    def run(u, k):
        return (swapped(u, k, 1000) ** 2).sum()

    limited = taped(run, values, memory=30 * state)[1]
    assert peak_bytes() < (30 + 12) * state
    np.testing.assert_array_equal(limited, taped(run, values)[1])
    assert peak_bytes() > 1000 * state


def test_only_what_is_needed_is_saved(hetero_device, peak_bytes):
    u, states = ht.full(1024, 0.5, np.float32), ht.zeros((200, 1024), np.float32)
    with ht.tape() as tape:
        for _ in range(200):
            u, old = ht.empty(1024, np.float32), u
            add[1024](u, old, old)
    assert peak_bytes() < 1.1 * states.nbytes
    with ht.tape() as tape:
        for t in range(199):
            next_row[1024](states, t)
    assert tape.gradient(states[-1], states, 1).numpy()[0].any()
    assert peak_bytes() < 6 * states.nbytes


@ht.kernel
def next_in_ring(states, forcing, clock, t):
    i = ht.global_id()
    states[(clock[0] + t + 1) % len(states), i] = states[t, i] ** 2 * forcing[t, i]


@pytest.mark.parametrize("is_on_host", [False, True])
def test_memory_does_not_grow_with_the_square_of_the_steps(is_on_host, peak_bytes):
    with ht.device("cpu"):
        states, forcing = (ht.full((100, 1000), 1, np.float32) for _ in range(2))
        shared, clock = np.from_dlpack(forcing), ht.zeros(1, np.int64)
        shared[:, 0] = 0.5
        with ht.tape() as tape:
            for t in range(20):
                next_in_ring[1000](states, shared if is_on_host else forcing, clock, t)
        shared[...] = 0
        assert tape.gradient(states[20], states, 1)[0, :2].tolist() == [0, 2**20]
    assert peak_bytes() < 6 * states.nbytes


def test_data_from_the_host_counts_towards_the_limit(hetero_device):
    def run(u, edge):
        for _ in range(100):
            u[: len(edge)] = edge
            u *= u[0] * (1 + u - ht.stop_gradient(u)) / u[1]
        return u.sum()

    ones = np.ones(1000, np.float32)
    limited = taped(lambda u: run(u, ones[:2]), [ones], memory=60_000)[1][0]
    assert limited[:4].tolist() == [0, 0, 2.0**100, 2.0**100]
    with pytest.raises(ht.Error, match="comes from the host"):
        taped(lambda u: run(u, ones), [ones], memory=40_000)


@pytest.mark.parametrize("memory", [100, 2 * 576 + 100])
def test_too_little_memory_is_an_error(hetero_device, memory):
    values = [np.float32(numbers(12, 12))] * 2
    with pytest.raises(ht.Error, match="memory="):
        taped(lambda u, k: swapped(u, k, 300).sum(), values, memory=memory)


def test_graph_runs_are_recorded(hetero_device):
    def run(u, k):
        v, spare = u.copy(), ht.zeros(u.shape)
        with ht.capture() as graph:
            diffuse[u.shape](v, u, k)
            spare[...] = v
            v[...] = 0
            u[...] = spare * u + ht.stop_gradient(k * 0)
        graph.run(5)
        return u

    for memory in (None, 9 * 576):
        check_gradient(run, numbers(9, 8), numbers(9, 8, seed=1), memory=memory)


@pytest.mark.parametrize("memory", [None, 9000])
def test_gradient_changes_no_array_and_later_writes_do_not_change_it(hetero_device, memory):
    u, k = ht.array(np.float32(numbers(12, 12))), ht.array(np.float32(numbers(12, 12, seed=1)))
    seed = ht.full(u.shape, 2, np.float32)
    with ht.tape(memory) as tape:
        result = swapped(u, k)
    before = [each.numpy() for each in (u, k, result, seed)]
    first = [each.numpy() for each in tape.gradient(result, [u, k], seed)]
    np.testing.assert_array_equal([each.numpy() for each in (u, k, result, seed)], before)
    for _ in range(3):
        diffuse[u.shape](k, u, u)
    u[...] = 0
    np.testing.assert_array_equal(
        [each.numpy() for each in tape.gradient(result, (u, k), 2)], first
    )


def test_memory_that_numpy_can_write_is_saved_at_once():
    table, x = np.float32([1, 2, 3]), ht.array(np.float32([4, 5, 6]), device="cpu")
    shared, out = np.from_dlpack(x), ht.zeros(3, np.float32, "cpu")
    with ht.tape() as tape:
        multiply[3](out, x, table)
        table += 1
        multiply[3](out, out * x, table)
    table[:] = shared[:] = 0
    assert tape.gradient(out, x, 1).tolist() == [16, 60, 144]


@ht.kernel
def multiply(out, a, b):
    i = ht.global_id()
    out[i] = a[i] * b[i]


def test_inputs_may_be_views_numbers_or_without_effect(hetero_device):
    @ht.kernel
    def scale(out, a, factor, offset):
        i = ht.global_id()
        out[i] = a[i] * factor + offset

    a, factor = ht.array(np.float32([1, 2, 3, 4])), ht.array(np.float32(3))
    unused, out = ht.zeros((2, 2), np.float32), ht.zeros(4, np.float32)
    with ht.tape() as tape:
        scale[4](out, a, factor, 1.5)
    found = tape.gradient(out[1:], [a[::2], factor, unused, a, out], np.float32([1, 1, 2]))
    assert [each.tolist() for each in found] == [[0, 3], 13, [[0, 0]] * 2, [0, 3, 3, 6], [0] * 4]


def test_numbers_that_are_asked_for_are_constants(hetero_device):
    def run(a):
        assert np.argmax(a) == 1 and not np.zeros_like(a).any()
        assert f"{a[0]} {a[1]:.1f}" == "1.0 2.0" and a.astype(np.int32)[1] == 2
        return (a * float(a[0]) * a.sum().item() * ht.array(a.numpy())).sum()

    assert taped(run, [np.float32([1, 2])])[1][0].tolist() == [3, 6]


@ht.kernel
def keep_large(found, a):
    if a[ht.global_id()] > 1:
        found.append(ht.global_id())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.mean, "would lose the gradient"),
        (pickle.dumps, "would lose the gradient"),
        (lambda a: ht.copy(np.empty(3, np.float32), a), "would lose the gradient"),
        (lambda a: a.__dlpack__(), "would lose the gradient"),
        (lambda a: ht.reduce(a, out=np.zeros((), np.float32)), "NumPy array"),
        (lambda a: add[3](np.empty(3, np.float32), a, a), "`out` of `add` is a NumPy array"),
        (lambda a: keep_large[3](ht.List(np.float32), a), "ht.List of floats"),
        (lambda a: ht.spread().__enter__(), "ht.spread cannot be inside a tape"),
        (lambda a: list(ht.imap(abs, [1])), "ht.imap cannot be inside a tape"),
        (lambda a: ht.tape().__enter__(), "inside another"),
    ],
)
def test_nothing_drops_a_gradient_in_silence(hetero_device, action, message):
    a = ht.array(np.float32([1, 2, 3]))
    with pytest.raises(ht.Error, match=message), ht.tape():
        action(a)


def test_a_list_of_indices_may_be_made_inside_a_tape(hetero_device):
    def run(a):
        keep_large[len(a)](found := ht.List(np.int32), a)
        return (a[ht.array(found.numpy())] ** 2).sum()

    assert taped(run, [np.float32([0, 2, 1])])[1][0].tolist() == [0, 4, 0]


def test_bits_and_unseen_writes_are_errors_only_where_the_gradient_needs_them(hetero_device):
    a = ht.array(np.float32([1, 2, 3]))
    with ht.tape() as tape:
        through_bits = (a.view(np.int32) + 1).view(np.float32).sum()
        through_bytes = (a * 2).copy()
        through_bytes.view(np.uint8)[:4] = 0
        written, lazy = ht.zeros(3, np.float32), a * a
        thread = threading.Thread(target=lambda: (add[3](written, a, a), lazy.numpy()))
        thread.start()
        thread.join()
        plain = a.sum()
    for output in (through_bits, through_bytes):
        with pytest.raises(ht.Error, match="bits have no gradient"):
            tape.gradient(output, a, 1)
    for output in (written, lazy):
        with pytest.raises(ht.Error, match="another thread"):
            tape.gradient(output, a, 1)
    assert tape.gradient(plain, a).tolist() == [1, 1, 1]


def test_mistakes_in_asking_for_a_gradient(hetero_device):
    a, counts = ht.array(np.float32([1, 2, 3])), ht.zeros(3, np.int32)
    with ht.tape() as tape:
        inner = ht.array(np.float32([1, 2, 3]))
        b = a * inner
        with pytest.raises(ht.Error, match="still recording"):
            tape.gradient(b, a, 1)
    for arguments, kind, message in [
        ((b, a), ValueError, "needs a seed"),
        ((b, a, np.ones(2)), ValueError, "seed has shape"),
        ((b.sum(), a), ht.Error, "Compute it inside"),
        ((b[0], a), TypeError, "must be a ht.Array"),
        ((b, a.numpy(), 1), TypeError, "only a ht.Array"),
        ((b, counts, 1), TypeError, "integers have no gradient"),
        ((counts, a, 1), TypeError, "has no gradient"),
        ((b, inner, 1), ht.Error, "made inside"),
    ]:
        with pytest.raises(kind, match=message):
            tape.gradient(*arguments)
    with pytest.raises(ht.Error, match="records once"), tape:
        pass
    with pytest.raises(ZeroDivisionError), ht.tape() as tape:
        1 / 0
    with pytest.raises(ht.Error, match="ended in an exception"):
        tape.gradient(b, a, 1)


def test_a_dropped_tape_frees_its_arrays_at_once(hetero_device, peak_bytes):
    values = [np.float32(numbers(16, 16))] * 2
    gc.disable()
    try:
        for _ in range(10):
            taped(lambda u, k: swapped(u, k).sum(), values)
    finally:
        gc.enable()
    assert peak_bytes() < 80 * values[0].nbytes


@ht.kernel
def matmul(c, a, b):
    i, j = ht.global_id()
    for k in range(a.shape[1]):
        c[i, j] += a[i, k] * b[k, j]


def test_the_adjoints_of_a_stencil_and_a_product_have_no_atomics():
    u, k, out = (ht.full((256, 256), 0.5, np.float32, "cpu") for _ in range(3))
    with ht.tape() as tape:
        diffuse[u.shape](out, u, k)
    text = tape.source(out, [u, k], backend="cuda")
    assert "gradient_of_k_u" in text and "atomic" not in text
    with ht.tape() as tape:
        matmul[u.shape](out, u, k)
    text = tape.source(out, [u, k], backend="cuda")
    assert text.count("barrier") >= 2 and "atomic" not in text  # the barriers are those of tiles


def test_under_the_debugger_and_the_profiler(hetero_device):
    values = [np.float32(numbers(9, 8, seed=each)) for each in range(2)]
    plain = taped(swapped, values, 1)[1]
    with ht.profile() as profile:
        np.testing.assert_array_equal(taped(swapped, values, 1)[1], plain)
    assert "diffuse: gradient of" in str(profile)
    if state_of(hetero_device).properties.supports_64_bit_atomics:
        with ht.debug():
            np.testing.assert_array_equal(taped(swapped, values, 1)[1], plain)


def test_adjoints_come_from_the_disk_cache(tmp_path):
    path = script(
        tmp_path,
        """
        import sys

        @ht.kernel
        def smooth(out, a):
            i = ht.global_id()
            out[i] = a[i] * a[i - 1]

        a, out = ht.array([1.0, 2.0, 3.0], device="cpu"), ht.zeros(3, device="cpu")
        with ht.tape() as tape:
            smooth[3](out, a)
        print(tape.gradient(out, a, 1).tolist(), "hetero.compiler.passes.manager" in sys.modules)
        """,
    )
    printed = [python(path, HETERO_CACHE_DIR=tmp_path).stdout.strip() for _ in range(2)]
    assert printed == ["[5.0, 4.0, 3.0] True", "[5.0, 4.0, 3.0] False"]
