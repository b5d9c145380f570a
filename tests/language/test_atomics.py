import numpy as np
import pytest

import hetero as ht
from tests.conformance.harness import values
from tests.helpers import define

TYPES = [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]


@pytest.fixture
def crowd(hetero_device):
    """Enough work-items for all threads to meet."""
    return 300 if "Oclgrind" in hetero_device.model else 30_000


@ht.kernel
def apply(old, a, x, atomic):
    i = ht.global_id()
    old[i] = atomic(a, 0, x[i])


@ht.kernel
def apply_blindly(a, places, x, atomic):
    i = ht.global_id()
    atomic(a, places[i], x[i])


@pytest.mark.parametrize("dtype", TYPES)
def test_no_update_is_lost_and_each_old_value_is_seen_once(crowd, dtype):
    old, a = np.empty(crowd, dtype), np.zeros(1, dtype)
    apply[crowd](old, a, np.ones_like(old), ht.atomic_add)
    assert np.array_equal(np.sort(old), np.arange(crowd)) and a[0] == crowd
    apply[crowd](old, a, np.arange(crowd, dtype=dtype), ht.atomic_exchange)
    assert np.array_equal(np.sort([*old, *a]), np.arange(crowd + 1))


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_one_compare_and_exchange_wins(crowd, dtype):
    @ht.kernel
    def claim(wins, owners):
        i = ht.global_id()
        wins[i] = ht.atomic_compare_exchange(owners, i % 7, 0, i + 1) == 0

    wins, owners = np.zeros(crowd, bool), -np.zeros(7, dtype)
    claim[crowd](wins, owners)
    assert sorted(owners - 1) == np.flatnonzero(wins).tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("atomic", "ufunc"),
    [(ht.atomic_add, np.add), (ht.atomic_min, np.minimum), (ht.atomic_max, np.maximum)],
)
def test_negative_floats_infinities_and_nan(hetero_device, atomic, ufunc, dtype):
    starts = np.array([-np.inf, np.inf, np.nan, -np.nan, -3, 0, 5], dtype)
    nans = [1, np.nan, -1], [1, -np.nan, -1]
    for given in ([-8, -2.5, -4], *nans, [np.inf, 2, 3], [-np.inf, -1, 0]):
        x = np.array(given * 20, dtype)
        with np.errstate(invalid="ignore"):
            expected = ufunc(starts, ufunc.reduce(x))
        blind, seen = starts.copy(), starts.copy()
        apply_blindly[420](blind, np.arange(7).repeat(60), np.tile(x, 7), atomic)
        for place in range(7):
            apply[60](np.empty_like(x), seen[place:], x, atomic)
        np.testing.assert_array_equal([blind, seen], [expected, expected])


@pytest.mark.parametrize("length", [1, 256, 5000, 70_000])
def test_bins_of_any_number_and_stride(crowd, length):
    places, x = values(np.int64, crowd, -length, length), values(np.int32, crowd)
    for view in (np.s_[:length], np.s_[::2], np.s_[::-2]):
        bins, expected = (np.arange(2 * length, dtype=np.int32) for _ in range(2))
        apply_blindly[crowd](bins[view], places, x, ht.atomic_add)
        np.add.at(expected[view], places, x)
        assert np.array_equal(bins, expected)


def test_a_tally_over_several_axes(crowd):
    @ht.kernel
    def project(sums, total, a):
        i, j, k = ht.global_id()
        if a[i, j, k] > 0:
            ht.atomic_add(sums, (k, j), a[i, j, k])
            ht.atomic_add(total, (), 1)

    a = values(np.int64, (crowd // 4, 5, 9))
    sums, total = np.zeros((9, 5), np.int64), np.zeros((), np.float32)
    project[a.shape](sums, total, a)
    assert np.array_equal(sums.T, a.clip(0).sum(0)) and total == (a > 0).sum()


def test_a_users_own_retry_loop(crowd):
    @ht.kernel
    def double_and_add(a):
        seen = np.uint32(ht.global_id())
        while True:
            old = ht.atomic_compare_exchange(a, 0, seen, seen * 3 + 1)
            if old == seen:
                break
            seen = old

    double_and_add[crowd // 10](a := np.zeros(1, np.uint32))
    assert a[0] == (3 ** (crowd // 10) - 1) // 2 % 2**32


def test_the_middle_of_a_chain_runs_once(hetero_device):
    @ht.kernel
    def chain(out, c):
        out[0] = 0 <= ht.atomic_add(c, 0, 1) < 1

    chain[1](out := np.zeros(1, bool), c := np.zeros(1, np.int32))
    assert out[0] and c[0] == 1


def test_an_index_out_of_range(hetero_device):
    places = np.arange(600) % 4
    places[555] = 4
    with pytest.raises(IndexError, match="index 4 "):
        apply_blindly[600](np.zeros(4), places, np.ones(600), ht.atomic_add)


def kernel_of(body, **options):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return ht.kernel(**options)(define(f"def k(a, x):\n    i, j = ht.global_id()\n{lines}"))


@pytest.mark.parametrize(
    ("body", "group"),
    [
        ("a[0] += x[i, j]", None),
        ("a[i] = a[i] + x[i, j]", None),
        ("if i < len(x) and j < 3: a[0] += x[i, j]", None),
        ("a[(i + j) // 2] += ht.atomic_add(x, (0, 0), 1)", None),
        ("t = a[-1]\na[-1] = max(t, x[i, j])", None),
        ("for k in range(3):\n    a[k] *= 2", None),
        ("s = ht.group_sum(x[i, j])\nif ht.local_id() == (0, 0): a[0] += s", (2, 2)),
        ("t = ht.local_array(1, float)\nt[0] += 1\na[0] = t[0]", (1, 4)),
    ],
)
def test_a_certain_race_is_refused(body, group):
    with pytest.raises(ht.CompileError, match=r"(?s)ht\.atomic_add.*line \d+"):
        kernel_of(body, group=group)[4, 4](np.zeros(4), np.ones((4, 4)))


@pytest.mark.parametrize(
    ("body", "shape", "expected"),
    [
        ("a[i] += x[i, j]", (4, 1), [1, 1, 1, 1]),
        ("if j == 2: a[i] += x[i, j]", (4, 4), [1, 1, 1, 1]),
        ("if i + j == 0: a[0] += 5", (4, 4), [5, 0, 0, 0]),
        ("if len(x) > 9: a[0] += 1", (4, 4), [0, 0, 0, 0]),
        ("if x[i, j] > 1: a[0] += 1", (4, 4), [0, 0, 0, 0]),
        ("a[2 * i + j] += 2", (2, 2), [2, 2, 2, 2]),
    ],
)
def test_what_need_not_race_runs(body, shape, expected):
    kernel_of(body)[shape](a := np.zeros(4), np.ones((4, 4)))
    assert a.tolist() == expected


@pytest.mark.parametrize(
    ("body", "dtype", "message"),
    [
        ("ht.atomic_add(a, i, 1)", np.uint8, "32 and 64-bit integers and floats, not uint8"),
        ("ht.atomic_or(a, i, 1)", np.float32, "32 and 64-bit integers, not float32"),
        ("ht.atomic_add(a[i], j, 1)", np.int32, r"ht\.atomic_add\(a, i, x\)"),
        ("ht.atomic_add(x, i, 1)", np.int32, "every axis"),
        ("ht.atomic_add(ht.private_array(2, int), 0, 1)", np.int32, "private"),
    ],
)
def test_mistakes(body, dtype, message):
    with pytest.raises(ht.CompileError, match=message):
        kernel_of(body)[4, 4](np.zeros(4, dtype), np.ones((4, 4)))
