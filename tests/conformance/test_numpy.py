"""Every ufunc, and all kinds of rounding, against what NumPy and Python really give."""

import math

import numpy as np
import pytest

import hetero as ht
from tests.conformance.arithmetic import store
from tests.conformance.harness import FLOATS, assert_same, edges
from tests.helpers import define

UFUNCS = [
    each
    for name, each in vars(np).items()
    if isinstance(each, np.ufunc) and each.__name__ == name and not each.signature
]


@pytest.fixture
def device_with_float64(hetero_device):
    """These tests collect results in float64, or need every quotient to be rounded correctly."""
    if not hetero_device.supports_float64:
        pytest.skip("the device has no float64")
    return hetero_device


def operands(dtype):
    parts = np.array([0, 0.5, -0.75, 2.5, -3])
    values = np.add.outer(parts, parts * 1j).ravel() if dtype.kind == "c" else edges(dtype)
    return [each.ravel() for each in np.meshgrid(values, values)]


def results(ufunc, a, b):
    """NumPy's, or none if it has no loop for the type."""
    if a.dtype.kind in "biu" and ufunc in (np.power, np.reciprocal):
        return []  # integers depart from NumPy here, and have cases of their own
    try:
        with np.errstate(all="ignore"):
            found = ufunc(*(a, b)[: ufunc.nin])
    except TypeError:
        return []
    found = found if ufunc.nout > 1 else [found]
    is_converted = a.dtype.kind in "biu" and found[0].dtype.kind == "f"  # as the floats are tested
    return [] if is_converted else found


@pytest.mark.parametrize("dtype", list(map(np.dtype, "?bQfF")), ids=str)
def test_every_ufunc_agrees_with_numpy(device_with_float64, dtype):
    a, b = operands(dtype)
    expected = {
        f"np.{ufunc.__name__}(x{', y' * (ufunc.nin - 1)})" + f"[{k}]" * (ufunc.nout > 1): x
        for ufunc in UFUNCS
        for k, x in enumerate(results(ufunc, a, b))
    }
    lines = [
        f" r = {call}; out[{k}, i] = r; sizes[{k}] = r.dtype.itemsize\n"
        for k, call in enumerate(expected)
    ]
    head = "def every(out, sizes, a, b):\n i = ht.global_id(); x, y = a[i], b[i]\n"
    out = np.empty((len(lines), len(a)), {"f": float, "c": complex}.get(dtype.kind, int))
    sizes = np.zeros(len(lines), int)
    ht.kernel(define(head + "".join(lines)))[len(a)](out, sizes, a, b)
    assert sizes.tolist() == [each.itemsize for each in expected.values()]
    for actual, (call, wanted) in zip(out, expected.items()):
        if wanted.dtype.kind in "fc":
            form = np.finfo(wanted.dtype)
            margins = {"rtol": 64 * form.eps, "atol": form.tiny if dtype.kind != "c" else form.eps}
            is_defined = np.isfinite(wanted) | (dtype.kind != "c")
            np.testing.assert_allclose(
                actual[is_defined], wanted[is_defined], err_msg=call, **margins
            )
        else:
            np.testing.assert_array_equal(actual, wanted.astype(out.dtype), err_msg=call)


@ht.kernel
def apply(out, function, a):
    i = ht.global_id()
    out[i] = function(a[i])


@pytest.mark.parametrize(
    "function", [np.arcsin, np.arccos, np.arccosh, np.arctanh, np.log], ids=lambda f: f.__name__
)
def test_complex_functions_far_from_zero(hetero_device, function):
    parts = [0.5, -2, 1e20, -1e30, 3e38, np.inf, -np.inf]
    z = np.array([complex(x, y) for x in parts for y in parts], np.complex64)
    out = np.empty_like(z)
    apply[len(z)](out, function, z)
    np.testing.assert_allclose(out.view("f"), function(z).view("f"), rtol=1e-5, atol=1e-37)


@ht.kernel
def round_each(out, convert, a, digits):
    i = ht.global_id()
    out[i] = round(convert(a[i]), digits[i])


def numbers_and_digits(count=20_000):
    """Mostly digits that cut a number short, as only those change it."""
    generator = np.random.default_rng(0)
    exponents = generator.integers(-324, 307, count)
    texts = [
        f"{generator.integers(-(10**size), 10**size)}5e{exponent - size - 1}"
        for exponent, size in zip(exponents, generator.integers(1, 17, count))
    ]
    digits = generator.integers(-2, 19, count) - exponents
    special = [(2e-17, 25), (1.4e23, -23), (2.675, 2), (-0.4, 0), (-3.0, -999), (5e-324, 999)]
    special += [(np.inf, 30), (-np.inf, -400), (np.nan, -30), (0.0, 400), (1e308, -309)]
    numbers, counts = zip(*zip(map(float, texts), digits.tolist()), *special)
    return np.array(numbers), np.array(counts)


def test_a_python_float_is_rounded_as_python_does(device_with_float64):
    a, digits = numbers_and_digits()
    out = np.empty_like(a)
    round_each[len(a)](out, float, a, digits)
    assert_same(out, np.array(list(map(round, a.tolist(), digits.tolist()))))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_numpy_float_is_rounded_as_numpy_does(device_with_float64, dtype):
    a, digits = numbers_and_digits(3000)
    with np.errstate(all="ignore"):
        a = a.astype(dtype)
        expected = np.array(list(map(round, a, digits.tolist())))
    out = np.empty_like(a)
    ht.kernel(precision="exact")(round_each.__wrapped__)[len(a)](out, dtype, a, digits)
    assert_same(out, expected)


@pytest.mark.parametrize("digits", [25, -23, 22, -400])
def test_constant_digits(device_with_float64, digits):
    @ht.kernel
    def both(out, a):
        i = ht.global_id()
        out[0, i], out[1, i] = round(float(a[i]), digits), round(a[i], digits)

    a = np.array([2e-17, 1.4e23, -7.77e-22, 1.23456789e-20, 5.5e25])
    out = np.empty((2, len(a)))
    both[len(a)](out, a)
    with np.errstate(all="ignore"):
        expected = [[round(x, digits) for x in each] for each in (a.tolist(), a)]
    assert_same(out, np.array(expected))


def whole_parts(x, i):
    below, above = math.floor(x), math.ceil(x)
    either = below if i % 2 else 3
    last = total = 0
    for k in range(i % 3):
        last = math.trunc(float(x))
        total += round(x)
    return (
        x - below,
        above - x,
        x - int(x),
        x - round(x),
        float(int(x)),
        below,
        -above,
        abs(below),
        below * 4,
        below / 2,
        x - (below + 1),
        either,
        last,
        total,
        max(below, 0),
        min(max(below, -9), 9),
        min(below, math.floor(x / 2)),
        (below, 1)[i % 2],
        x == below,
        math.floor(x / 2) < above,
        below > 10**19,
        below > i,
        math.sqrt(abs(below)),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_whole_part_of_a_huge_float(device_with_float64, dtype):
    @ht.kernel(precision="exact")
    def parts(out, a):
        i = ht.global_id()
        store(out, i, whole_parts(a[i], i))

    sizes = [0.0, 0.5, 2.5, 300.75, 2.0**62, 2.0**63, 2.0**64, 1e20, 1e30]
    a = np.array(sizes + [-size for size in sizes], dtype).repeat(3)
    expected = np.array([whole_parts(x, i) for i, x in enumerate(a)], float).T
    out = np.empty(expected.shape)
    parts[len(a)](out, a)
    assert_same(out, expected)


def test_a_key_that_has_to_become_an_int64_is_checked(device_with_float64):
    @ht.kernel
    def negated(out, keys):
        i = ht.global_id()
        out[i] = (keys[i] if i else -1) * -1

    out = np.zeros(2)
    negated[2](out, np.uint64([0, 5]))
    assert out.tolist() == [1, -5]
    with pytest.raises(OverflowError, match="has to fit int64"):
        negated[2](out, np.uint64([0, 2**63]))
