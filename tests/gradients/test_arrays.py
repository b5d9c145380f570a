"""The gradients of array expressions, copies, reductions and scans."""

import numpy as np
import pytest

import hetero as ht
import hetero.numpy as hn
from tests.gradients.oracle import check_gradient, numbers, taped
from tests.helpers import define, need_float64

# `a` is 5 by 4, `b` is 4 by 3 and `v` has 4 elements. The last line is the result.
PROGRAMS = [
    "hn.tanh(a * v + 1) / (a * a).sum(axis=1, keepdims=True)",
    "(a @ b).T @ (a @ v)",
    "hn.exp(a - a.max(axis=1)[:, None]).mean(axis=0) * v.prod() + a.min() * a.std()",
    "a[1:-1] + v[0] * (a[2:] - 2 * a[1:-1] + a[:-2]) * a[::-1][1:4]",
    "a[0] = a[1]; a[1:] *= a[:-1]; v[0] = v[1]; a[:, 2] = v[3]; a[3, :2] = 7; a * v",
    "a[1:] = a[:-1]; c = a.copy(); c[...] = c[::-1]; a[...] = v; c * a",
    "v[:2] = v[1], v[0]; ht.array([[v[0], 2], [a[1, 1], v[3]]]) * a[0, 0]",
    "hn.concatenate([a[[3, 0, 3]], hn.roll(b.T, 1, axis=1)]) * hn.pad(v[:2], 1, mode='edge')",
    "c = a[a > 0.8] ** 2; a[a > 0.8] = c; a[[0, 2]] = v; hn.add.at(a, [1, 1], v); a * c.sum()",
    "hn.sort(a, axis=0) * hn.median(b) + hn.cumsum(a, axis=1) * hn.cumprod(v)",
    "ht.reduce(a * a, axis=0) * ht.reduce(v, 'prod') + ht.reduce(b, 'max') * ht.scan(v * v)",
    "ht.scan(a.T, exclusive=True, out=a.copy().ravel()[::-1]) * ht.reduce(b[::2], axis=(0, 1))",
    "ht.scan(a, lambda p, q: p + q + p * q, exclusive=True, identity=0) / 1e3",
    "abs(hn.fft.fft(a * 1j + v)) + hn.fft.irfft(hn.fft.rfft(a) ** 2)",
    "hn.lib.stride_tricks.sliding_window_view(a.ravel(), 3) ** 2 @ b[0]",
    "abs(hn.convolve(v * 1j + 1, a[0] - 1j * a[1])) * hn.histogram_bin_edges(b, 6)",
    "hn.interp(a, hn.cumsum(v) - 0.9, b[:, 0]) + hn.where(a > 1, hn.sqrt(a - 1), 0)",
    "sum(each * each for each in v) * ht.linalg.matvec(a, v)",
]


@pytest.mark.parametrize("text", PROGRAMS)
def test_program(hetero_device, text):
    *lines, last = text.split("; ")
    function = define("\n    ".join(["def run(a, b, v):", *lines, f"return {last}"]), hn=hn)
    check_gradient(function, numbers(5, 4), numbers(4, 3), numbers(4))


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_long_reductions_and_scans(hetero_device, name):
    x = 1 + (numbers(70_001) - 0.8) / 1e3
    check_gradient(lambda a: ht.reduce(a, name) + getattr(a, name)(), x, step=1e-10, tolerance=0.03)
    check_gradient(lambda a: ht.scan(a, name)[::700].copy(), x[:9000], step=1e-9, tolerance=1e-3)


def test_slices_of_one_large_array(hetero_device):
    def run(u, k):
        inner = u[1:-1, 1:-1]
        bend = u[2:, 1:-1] + u[:-2, 1:-1] * u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        inner += k[1:-1, 1:-1] * bend
        return (e := hn.exp(u - u.max(1, keepdims=True))) / e.sum(1, keepdims=True) * k * k.T

    check_gradient(run, numbers(130, 130), numbers(130, 130, seed=1))


def test_a_product_through_a_zero(hetero_device):
    x = np.float32([2, 0, 3, 4])
    for function in (lambda a: a.prod(), lambda a: ht.reduce(a, "prod")):
        assert taped(function, [x])[1][0].tolist() == [0, 24, 0, 0]


def test_a_side_that_is_not_taken_adds_no_nan_from_another_kernel(hetero_device):
    def run(a, b):
        roots, product = hn.sqrt(a), a.reshape(2, 2) @ b
        ht.synchronize()
        return hn.where(a > 0, roots, 0).sum() + product[:, 0].sum()

    by_a, _ = taped(run, [np.float32([-1, 0, 4, 1]), np.float32([[1, np.nan], [2, np.inf]])])[1]
    assert by_a.tolist() == [1, 2, 1.25, 2.5]


def test_interpolating_between_equal_values(hetero_device):
    check_gradient(lambda f: hn.interp(hn.asarray([0.25]), hn.asarray([0.0, 1.0]), f), np.ones(2))


def test_functions_at_zero(hetero_device):
    def run(a):
        return hn.sinc(a).sum() + hn.linalg.norm(a) + a.std()

    assert taped(run, [np.zeros(2, np.float32)])[1][0].tolist() == [0, 0]


def test_a_record_from_a_tuple_of_elements(hetero_device):
    def run(a):
        records = ht.zeros(3, [("x", "f4"), ("y", "f4")])
        records[1:] = a[0] * a[1], 1.0
        return records["x"].sum()

    assert taped(run, [np.float32([2, 3])])[1][0].tolist() == [6, 4]


def test_the_gradient_by_one_number_is_an_accurate_sum(hetero_device):
    need_float64()
    x = ht.full(2**21, 1.1, np.float32)
    for function in (lambda s: (x * s).mean(), lambda s: (x * s).copy().mean()):
        assert taped(function, [np.float32(1)])[1][0] == pytest.approx(1.1, 1e-3)


def test_stop_gradient(hetero_device):
    x = np.float32([1, 2, 3])
    assert taped(lambda a: (a * ht.stop_gradient(a)).sum(), [x])[1][0].tolist() == [1, 2, 3]
    assert taped(lambda a: ht.stop_gradient((1, [a]))[1][0].sum(), [x])[1][0].tolist() == [0] * 3
    assert ht.stop_gradient(2.5) == 2.5 and ht.stop_gradient(ht.array(x)).tolist() == [1, 2, 3]


def test_types_may_change_on_the_way(hetero_device):
    def run(a):
        wide = ht.empty(3, np.complex64)
        wide[...] = a
        return (wide * wide).real.sum() + a.astype(np.int32).sum()

    (gradient,) = taped(run, [np.float32([1, 2, 3])])[1]
    assert gradient.dtype == np.float32 and gradient.tolist() == [2, 4, 6]


def test_a_copy_to_another_device(other_device):
    x = ht.array(np.float32([1, 2, 3]), device="cpu")
    with ht.tape() as tape:
        loss = (ht.array((x * x)[1:], np.complex64, other_device) * 2).real.sum()
    gradient = tape.gradient(loss, x)
    assert gradient.device is x.device and gradient.tolist() == [0, 8, 12]
