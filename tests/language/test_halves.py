"""float16 and bfloat16 give NumPy's bits."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import hetero as ht
from tests.conformance.harness import values
from tests.helpers import has_subnormals, need_float64

both = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16], ids=["f16", "bf16"])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def every(half):
    numbers = np.arange(2**16, dtype=np.uint16).view(half)
    is_tiny = (numbers != 0) & (abs(numbers.astype(np.float32)) < np.finfo(np.float32).tiny)
    return numbers if has_subnormals(ht.current_device()) else numbers[~is_tiny]


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype
    is_nan = expected != expected
    bits = f"u{actual.itemsize}"
    assert np.array_equal(actual != actual, is_nan)
    assert np.array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


@ht.kernel(precision="exact")
def convert(out, a):
    out[ht.global_id()] = a[ht.global_id()]


@both
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_number_and_every_tie_converts(hetero_device, half, wide):
    need_float64(wide)
    numbers = every(half)
    convert[len(numbers)](widened := np.empty(len(numbers), wide), numbers)
    assert_same_bits(widened, numbers.astype(wide))
    ties = widened[1:] / 2 + widened[:-1] / 2
    largest = wide(ml_dtypes.finfo(half).max)
    near = [widened, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    given = np.concatenate([*near, largest * np.linspace(1, 1.01, 99, dtype=wide), [wide(1e-30)]])
    given = given[(abs(given) >= np.finfo("f4").tiny) | has_subnormals(hetero_device)]
    convert[len(given)](narrowed := np.empty(len(given), half), given)
    expected = given.astype(half)
    if half is not np.float16:  # some releases of ml_dtypes round a float64 twice
        is_clear = given.astype(np.float32) == given
        narrowed, expected = narrowed[is_clear], expected[is_clear]
    assert_same_bits(narrowed, expected)


@both
def test_each_operation_rounds(hetero_device, half):
    def formula(x, y, scale):
        return (x * y + x) / (y - scale) - np.sqrt(abs(x)) * np.int8(3) + np.maximum(x, y)

    @ht.kernel(precision="exact")
    def apply(out, wide, a, b, scale):
        i = ht.global_id()
        out[i] = formula(a[i], b[i], scale)
        wide[i] = a[i] * np.float32(0.1) + a.dtype.type(wide[i]) * (a[i] < b[i])

    a, b = (values(np.float32, 999, -300, 300, seed).astype(half) for seed in (0, 1))
    for scale in map(half, (0.3, 0.7, 1.1)):
        out, wide = np.empty_like(a), values(np.float32, 999)
        expected = a * np.float32(0.1) + wide.astype(half) * (a < b)
        apply[999](out, wide, a, b, scale)
        assert_same_bits(out, formula(a, b, scale))
        assert_same_bits(wide, expected)


@both
def test_a_loop_rounds_its_total_and_a_sum_does_not(hetero_device, half):
    @ht.kernel
    def totals(out, a):
        i, total = ht.global_id(), a.dtype.type(0)
        for x in a[i]:
            total += x
        out[i] = total, a[i].sum(), (a[i] * 100).mean(), a[i] @ a[i], np.median(a[i, :5])

    totals[2](out := np.zeros((2, 5), np.float32), np.ones((2, 4096), half))
    assert out[1].tolist() == [2048 if half is np.float16 else 256, 4096, 100, 4096, 1]


@both
def test_exact_sums_and_products_are_numpys(hetero_device, half):
    def combine(a):
        return a.sum(), a.mean(), a @ a

    @ht.kernel(precision="exact")
    def apply(out, a):
        out[ht.global_id()] = combine(a[ht.global_id()])

    a = values(np.int8, (20, 8), -120, 120).astype(half) / half(4)
    apply[20](out := np.zeros((20, 3), np.float32), a)
    assert_same_bits(out, np.float32(list(map(combine, a))))


@both
def test_device_arrays(hetero_device, half):
    host = values(np.float32, (40, 50), 0, 2).astype(half)
    a = ht.array(host)
    a[0], host[0] = 0.1, 0.1
    for _ in range(3):
        a[1:3, ::2] = a[5:7, 1::2]
    host[1:3, ::2] = host[5:7, 1::2]
    assert_same_bits(pickle.loads(pickle.dumps(a.T)).numpy(), host.T)
    assert_same_bits(ht.array(a, np.float32).numpy(), host.astype(np.float32))
    assert_same_bits(ht.full(3, 1.7, half).numpy(), np.full(3, 1.7, half))
    assert_same_bits(ht.reduce(a, "max", axis=0).numpy(), host.max(axis=0))
    assert_same_bits(ht.reduce(np.ones(4096, half)), half(4096))
    assert_same_bits(ht.scan(ht.full(4096, 1, half))[-1], half(4096))
    assert "0.1" in repr(a[0, :2])


@both
def test_dlpack_in_both_directions(half):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    a, out = ht.array(np.arange(5).astype(half), device="cpu"), ht.zeros(5, half, "cpu")
    convert[5](Foreign(out), Foreign(a[::-1]))
    assert_same_bits(out.numpy(), np.arange(5).astype(half)[::-1])


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_tensors(name):
    torch = pytest.importorskip("torch")
    a, out = torch.arange(5).to(getattr(torch, name)), torch.zeros(5)
    convert[5](out, a)
    assert out.tolist() == [0, 1, 2, 3, 4]
    assert torch.equal(torch.from_dlpack(ht.array(a, device="cpu")), a)
