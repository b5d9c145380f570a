import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import state_of


@ht.kernel
def repeat(found, counts):
    i = ht.global_id()
    for k in range(counts[i]):
        found.append(i * 2**20 + k)


def repeated(counts):
    return np.concatenate([[], *(i * 2**20 + np.arange(counts[i]) for i in np.flatnonzero(counts))])


@pytest.mark.parametrize("total", [0, 1, 64, 65, 10_000])
@pytest.mark.parametrize("is_spread", [False, True])
def test_nothing_is_dropped_whatever_the_capacity(hetero_device, total, is_spread):
    counts = np.bincount(np.random.default_rng(0).integers(0, 3000, total), minlength=3000)
    found = ht.List(np.int64, capacity=64)
    with ht.spread([hetero_device], tile=700) if is_spread else hetero_device:
        repeat[3000](found, counts)
        repeat[10](found, counts)
    expected = np.r_[repeated(counts), repeated(counts[:10])]
    assert len(found) == len(expected) and np.array_equal(found.numpy(), expected)
    assert np.array_equal(found.array().numpy(), expected)


def test_one_work_item_yields_a_million(hetero_device):
    if state_of(hetero_device).hardware.compiler.target.thread_workarounds:
        pytest.skip("the driver allows no loop that long")
    counts, found = np.zeros(1000, int), ht.List(np.int64, device=hetero_device)
    counts[777] = 10**6
    repeat[1000](found, counts)
    assert found.array().device is hetero_device and np.array_equal(found.numpy(), repeated(counts))


HIT = np.dtype([("row", "i2"), ("value", "f4"), ("pair", "u1", 2)])


def note(hits, i, j, value):
    hits.append((i, value, (j % 256, 7)))


def sift(hits, small, again, doubled, image):
    i, j = ht.global_id()
    doubled[i, j] = 2 * image[i, j]
    if image[i, j] > 0.9:
        note(hits, i, j, image[i, j])
    elif image[i, j] < 0.3:
        small.append(j)
        again.append(-ht.global_size(1))


@pytest.mark.parametrize("shape", [(30, 41), (300, 271)], ids=["reserved", "counted"])
@pytest.mark.parametrize("is_spread", [False, True])
def test_records_helpers_and_several_lists(hetero_device, shape, is_spread):
    image = np.random.default_rng(0).random(shape, np.float32)
    hits, small, doubled = ht.List(HIT, capacity=1), ht.List(np.int32), np.zeros_like(image)
    arrays = (doubled, image) if is_spread else (doubled := ht.array(doubled), ht.array(image))
    with (
        ht.spread(ht.devices(), tile=(shape[0] // 2, shape[1] // 3)) if is_spread else hetero_device
    ):
        SIFT[shape](hits, small, small, *arrays)
    rows, columns = np.nonzero(image > 0.9)
    assert hits.numpy().dtype == HIT and np.array_equal(hits.numpy()["row"], rows)
    assert np.array_equal(hits.numpy()["value"], image[image > 0.9])
    assert np.array_equal(hits.numpy()["pair"][:, 0], columns % 256)
    assert np.array_equal(small.numpy()[::2], np.nonzero(image < 0.3)[1])
    assert (small.numpy()[1::2] == -shape[1]).all() and np.array_equal(doubled, 2 * image)


SIFT = ht.kernel(sift)


@ht.kernel
def keep(found, x, least):
    if x[ht.global_id()] > least:
        found.append(x[ht.global_id()])


@pytest.mark.parametrize("count", [1000, 200_001])
def test_a_filter_ordered_or_not_and_its_limit(hetero_device, count):
    host = np.random.default_rng(0).random(count, np.float32)
    x, found, loose = ht.array(host), ht.List("f4", limit=count), ht.List("f4", ordered=False)
    for least in (2, 0.99, 0.5):
        found.clear()
        keep[count](found, x, least)
        keep[count](loose, x, least)
        assert np.array_equal(found.numpy(), host[host > least])
    assert np.array_equal(np.sort(loose), np.sort(np.r_[host[host > 0.99], found.numpy()]))
    for place in (hetero_device, ht.spread([hetero_device])):
        with pytest.raises(MemoryError, match=f"`found` would need {len(found) + count}"), place:
            keep[count](found, x if place is hetero_device else host, -1)
        assert np.array_equal(found.numpy(), host[host > 0.5])
    with pytest.raises(IndexError):
        keep[count + 1](loose, x, 0.5)


def test_many_results_of_cheap_branches(hetero_device):
    def pick(found, others, x, i):
        value = x[i]
        if value > 40:
            found.append(value if value & 1 else -value)
            if value > 80:
                value += 1
                found.append(value)
        if value < 20:
            others.append(x[i] + value)

    @ht.kernel
    def pick_all(found, others, x):
        pick(found, others, x, ht.global_id())

    x = np.random.default_rng(0).integers(0, 100, 70_001, np.int32)
    lists, expected = (ht.List(np.int32), ht.List(np.int32)), ([], [])
    pick_all[len(x)](*lists, ht.array(x))
    for i in range(len(x)):
        pick(*expected, x, i)
    assert [each.numpy().tolist() for each in lists] == list(expected)


def test_few_results_of_cheap_branches(hetero_device):
    @ht.kernel
    def rises(places, sizes, x):
        row, i = ht.global_id()
        if i == 0 or x[row, i] <= x[row, i - 1]:
            return
        places.append(row * ht.global_size(1) + i)
        for _ in range(3 if x[row, i] > 1 else 0):
            sizes.append(x[row, i])

    for shape in (31, 2113), (2**11, 33):
        x = np.random.default_rng(0).choice(3, shape, p=[0.98, 0.01, 0.01])
        x[::7, 31:33], x[1, -1], x[2] = (1, 2), 9, 0  # at the ends of a word, and of a row
        places, sizes = ht.List(int), ht.List(int)
        rises[shape](places, sizes, ht.array(x))
        is_rise = np.diff(x, prepend=9) > 0
        assert np.array_equal(places.numpy(), np.flatnonzero(is_rise))
        assert np.array_equal(sizes.numpy(), x[is_rise & (x > 1)].repeat(3))


def test_groups_append_in_the_order_of_their_work_items(hetero_device):
    @ht.kernel(group=(2, 8))
    def peaks(found, a):
        value = a[ht.global_id()]
        found.append(value)
        if value == ht.group_max(value):
            found.append(-value)

    a, found = np.random.default_rng(0).permutation(96).reshape(4, 24) + 1, ht.List(int, capacity=5)
    peaks[a.shape](found, a)
    tops = a.reshape(2, 2, 3, 8).max(axis=(1, 3))
    assert found.numpy().tolist() == [y for x in a.flat for y in ([x, -x] if x in tops else [x])]


@pytest.mark.parametrize("is_spread", [False, True])
def test_other_effects_happen_once(hetero_device, is_spread, capsys):
    @ht.kernel
    def busy(found, a, total):
        i = ht.global_id()
        a[i] += 1
        ht.atomic_add(total, 0, 1)
        found.append(a[i])
        if i == 3:
            print("three")

    found, a, total = ht.List(int, capacity=1), np.arange(500), np.zeros(1, np.int32)
    with ht.spread([hetero_device], tile=200) if is_spread else hetero_device:
        busy[500](found, a, total)
    assert found.numpy().tolist() == a.tolist() == [*range(1, 501)] and total == 500
    assert capsys.readouterr().out == "three\n"


def test_a_breadth_first_search_with_no_room(hetero_device):
    @ht.kernel
    def expand(following, frontier, depths, depth):
        u = frontier[ht.global_id()]
        for v in (2 * u % len(depths), (3 * u + 1) % len(depths), (u + 1) % len(depths)):
            if ht.atomic_compare_exchange(depths, v, -1, depth) == -1:
                following.append(v)

    depths, frontier, depth, seen = ht.full(2000, -1, np.int32), ht.zeros(1, np.int32), 0, {0}
    depths[0] = 0
    while len(frontier):
        following, depth = ht.List(np.int32, capacity=1), depth + 1
        expand[len(frontier)](following, frontier, depths, depth)
        reached = {v % 2000 for u in frontier.numpy() for v in (2 * u, 3 * u + 1, u + 1)} - seen
        frontier, seen = following.array(), seen | reached
        assert (
            sorted(frontier.numpy())
            == sorted(reached)
            == [*np.flatnonzero(depths.numpy() == depth)]
        )
    assert len(seen) == 2000


def test_an_expensive_kernel_runs_once_when_the_list_remembers(monkeypatch):
    from hetero.lists import reserving

    runs, submit = [], reserving.submit
    monkeypatch.setattr(reserving, "submit", lambda *given: runs.append(1) or submit(*given))
    found, counts = ht.List(np.int64, capacity=1), np.ones(100_000, int)
    for expected in (2, 3):
        found.clear()
        repeat[counts.shape](found, counts)
        assert len(runs) == expected and len(found) == len(counts)


def test_a_list_follows_its_launches_unless_it_has_a_device(other_device):
    found, x = ht.List("f4"), np.arange(3, dtype="f4")
    assert found.device is None and found.numpy().shape == (0,)
    for device in (other_device, ht.device("cpu"), other_device):
        keep[3](found, ht.array(x, device=device), 0)
        assert found.device is device
    assert found.array().numpy().tolist() == [1, 2] * 3
    assert keep[3].explain(found, x, 0).writes == {"found"}
    with pytest.raises(ht.DeviceError, match="`found` is on cpu"):
        keep[3](ht.List("f4", device="cpu"), ht.array(x, device=other_device), 0)


def test_misuse():
    @ht.kernel
    def pair(found):
        found.append((1, ht.global_id()))

    @ht.kernel
    def clear(found):
        found.clear(ht.global_id())

    with pytest.raises(ht.CompileError, match="record dtype"):
        pair[2](ht.List(int))
    with pytest.raises(ht.CompileError, match="3 fields"):
        pair[2](ht.List(HIT))
    with pytest.raises(ht.CompileError, match="only append"):
        clear[2](ht.List(int))
    with pytest.raises(TypeError, match=r"ht\.List"):
        pair[2]([])
    with pytest.raises(TypeError, match="inside a kernel"):
        ht.List(int).append(1)
    with pytest.raises(ValueError, match="capacity"):
        ht.List(int, capacity=-1)


def test_a_repeated_filter_notices_every_change(hetero_device):
    least = 0.5

    @ht.kernel
    def part(high, low, x):
        if x[ht.global_id()] > least:
            high.append(x[ht.global_id()])
        else:
            low.append(-1)

    def check(high, low):
        before = len(high)
        part[len(host)](high, low, x)
        wanted = np.where(host > least, host, -1) if high is low else host[host > least]
        assert np.array_equal(high.numpy()[before:], wanted) and len(high) > before

    x = ht.array(host := np.random.default_rng(0).random(2**16, np.float32))
    lists = ht.List("f4"), ht.List("f4")
    for number in range(8):  # each with other totals
        x[...] = host = host * np.float32(0.99)
        check(*lists)
        assert len(lists[0]) + len(lists[1]) == (number + 1) * len(host)
    check(lists[0], lists[0])
    with ht.spread([hetero_device]):
        x = host
        check(*lists)
    least, x = 0.25, ht.array(host)
    check(*lists)
    with pytest.raises(ht.Error, match="captured"), ht.capture():
        check(*lists)
