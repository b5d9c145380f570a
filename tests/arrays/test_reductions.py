import functools
import itertools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hetero as ht
from hetero.primitives import scanning
from hetero.primitives.operators import operator_for
from hetero.runtime.device.devices import state_of
from tests.conformance.harness import values

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
LENGTHS = [1, 2, 9, 33, 34, 255, 1024, 1025, 4097, 70_001]


def compose(f, g):
    """Maps x to a*x + b modulo 2**16, packed in one uint32. The order matters."""
    a, b, c, d = f >> 16, f & 0xFFFF, g >> 16, g & 0xFFFF
    return (a * c << 16) | ((b * c + d) & 0xFFFF)


def maps(shape):
    return values(np.uint32, shape, high=2**32) | 0x10000  # an odd factor forgets nothing


def composed(x):
    steps = itertools.accumulate(x.ravel().tolist(), lambda f, g: compose(f, g) % 2**32)
    return np.array(list(steps), np.uint32)


def assert_like(actual, expected):
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
    else:
        np.testing.assert_array_equal(actual, expected)


def test_any_length(hetero_device):
    for length in LENGTHS:
        x = values(np.int32, length)
        assert_like(ht.reduce(x), x.sum())
        assert_like(ht.scan(x), x.cumsum())
        assert_like(ht.scan(x, exclusive=True), x.cumsum() - x)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *[("sum", each) for each in (bool, np.uint8, np.float64, np.complex64)],
        *[("prod", each) for each in (np.int8, np.float32)],
        *[("min", each) for each in (bool, np.uint64, np.complex128)],
        *[("max", each) for each in (np.int16, np.float32)],
    ],
)
def test_numpys_types_and_values(hetero_device, op, dtype):
    x = values(dtype, 4200, *((0.99, 1.01) if np.dtype(dtype).kind in "fc" else (-99, 99)))
    x = x | 1 if op == "prod" and dtype is np.int8 else x
    assert_like(ht.reduce(x, op), UFUNCS[op].reduce(x))
    assert_like(ht.scan(x, op), UFUNCS[op].accumulate(x))


def test_nan_wins_an_extreme(hetero_device):
    for place in (0, 700, 4199):
        x = values(np.float32, 4200)
        x[place] = np.nan
        assert np.isnan(ht.reduce(x, "max"))
        assert np.isnan(ht.scan(x, "max")).argmax() == place


def test_a_function_keeps_the_type_and_the_order(hetero_device):
    for length in LENGTHS:
        x = maps(length)
        assert_like(ht.reduce(x, compose), composed(x)[-1])
        assert_like(ht.scan(x, compose), composed(x))
    turned = maps((40, 50)).T
    assert_like(ht.reduce(turned, compose), composed(turned)[-1])
    assert_like(ht.scan(turned, compose), composed(turned))
    assert ht.scan(x[:2], compose, exclusive=True, identity=0x10000).tolist() == [0x10000, x[0]]


def test_operators_and_lambdas(hetero_device):
    x = values(np.int32, 99)
    assert ht.reduce(x, operator.xor) == np.bitwise_xor.reduce(x)
    first, second = (operator_for(lambda a, b: a | b, x.dtype).function for _ in range(2))
    assert first is second and ht.reduce(x, first) == np.bitwise_or.reduce(x)


def test_the_scan_for_gpus_on_any_device(hetero_device):
    x = maps(500)
    out, carries = np.empty_like(x), composed(x)[[255, -1]]
    scanning._scan_tiles(16)[32](out, x, operator_for(compose, x.dtype).function, carries)
    assert_like(out, composed(x))


@pytest.mark.parametrize("on_device", [False, True])
def test_any_view_along_any_axes(hetero_device, on_device):
    base = values(np.int64, (5, 600, 7))
    whole = ht.array(base) if on_device else base

    @given(
        st.tuples(*[st.sampled_from([np.s_[:], np.s_[::-1], np.s_[1::2], np.s_[2:3]])] * 3),
        st.booleans(),
        st.sampled_from([None, 0, 1, -1, (0, 2), (1, 2), ()]),
    )
    def check(index, turn, axis):
        x, expected = (each[index].T if turn else each[index] for each in (whole, base))
        result = ht.reduce(x, axis=axis)
        assert isinstance(result, ht.Array) == on_device
        assert_like(result, expected.sum(axis))
        assert_like(ht.scan(x), expected.cumsum())

    check()


def test_more_axes_than_a_launch_has(hetero_device):
    x = values(np.int64, (3,) * 9)[(np.s_[::2],) * 9]
    assert_like(ht.reduce(x, axis=4), x.sum(4))


def test_nothing_to_reduce(hetero_device):
    empty = np.zeros((0, 3), np.int16)
    for x in (empty, ht.array(empty)):
        assert_like(ht.reduce(x), empty.sum())
        assert_like(ht.reduce(x, "prod", axis=0), empty.prod(0))
        assert_like(ht.reduce(x, "min", axis=1), empty.min(1))
        assert_like(ht.reduce(x, "max", identity=-5), np.int16(-5))
        assert_like(ht.scan(x, exclusive=True), empty.cumsum())
        for op in ("min", compose):
            with pytest.raises(ValueError, match="identity="):
                ht.reduce(x, op)


def test_out_may_be_anywhere_and_may_be_the_input(hetero_device):
    x = values(np.int64, 9000)
    for a in (x.copy(), ht.array(x)):
        for out in (np.zeros((), np.int64), ht.zeros((), np.int64)):
            assert ht.reduce(a, out=out) is out and int(out) == x.sum()
        assert ht.scan(a, exclusive=True, out=a) is a
        assert_like(a, x.cumsum() - x)


def test_float_sums_are_accurate_and_repeatable(hetero_device):
    x = values(np.float32, (2**19, 4), 0, 1)
    x[:, 0] = 0.1  # adding these one by one is wrong by half a percent
    for axis in (None, 0):
        sums = ht.reduce(x, axis=axis)
        np.testing.assert_allclose(sums, x.sum(axis, np.float64), rtol=4e-7)
        assert np.array_equal(sums, ht.reduce(x, axis=axis))
    np.testing.assert_allclose(ht.scan(x[:, 0]), x[:, 0].cumsum(dtype=np.float64), rtol=1e-6)


def test_more_elements_than_an_int32_counts(hetero_device):
    ones = np.broadcast_to(np.uint8(1), 2**31 + 77)
    assert ht.reduce(ones) == len(ones)


def test_a_scan_of_more_elements_than_an_int32_counts(hetero_device):
    if hetero_device.backend == "opencl" and not state_of(hetero_device).properties.is_gpu:
        pytest.skip("a driver for CPUs takes too long over it")
    out = ht.empty(2**31 + 77, np.uint8)
    ht.scan(np.broadcast_to(np.uint8(1), out.shape), np.add, out=out)
    assert out[-300:].numpy().tolist() == [k % 256 for k in range(len(out) - 299, len(out) + 1)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ht.reduce(x, "mean"), ValueError, "op must be"),
        (lambda x: ht.reduce(x, 3), TypeError, "op must be"),
        (lambda x: ht.reduce(x, axis=2), ValueError, "axis 2 is out of bounds"),
        (lambda x: ht.reduce(x, axis=(0, -2)), ValueError, "repeated axis"),
        (lambda x: ht.reduce(x, axis=2**70), ValueError, "out of bounds"),
        (lambda x: ht.reduce(x, np.sqrt), TypeError, "two values into one"),
        (lambda x: ht.reduce([1, 2]), TypeError, "x is a list"),
        (lambda x: ht.reduce(x, out=np.zeros(2)), ValueError, r"out has shape \(2,\)"),
        (lambda x: ht.scan(x, out=np.zeros(6)), TypeError, "out is float64, .* is int64"),
        (lambda x: ht.reduce(x, "min", identity=2**40), ValueError, "int32 cannot hold"),
        (lambda x: ht.reduce(x, "min", identity=1.5), ValueError, "int32 cannot hold"),
        (lambda x: ht.reduce(x, axis=1.0), TypeError, "axis must be"),
        (lambda x: ht.scan(x, compose, exclusive=True), ValueError, "identity="),
        (lambda x: ht.reduce(x, lambda a: a), ht.CompileError, "too many"),
        (lambda x: ht.reduce(x, functools.cache(max)), TypeError, "plain"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3), np.int32))


@pytest.mark.parametrize(
    ("op", "dtype", "name"),
    [
        (np.add, np.uint8, "sum"),
        (operator.add, np.int32, "sum"),
        (np.add, bool, "sum"),
        (operator.mul, np.int8, "prod"),
    ],
)
def test_a_sum_that_stays_narrow_warns_at_the_users_line(op, dtype, name):
    x = np.full(300, 3, dtype)
    expected = UFUNCS[name].accumulate(x, dtype=dtype)
    for function, result in ((ht.reduce, expected[-1]), (ht.scan, expected)):
        with pytest.warns(ht.KernelWarning, match=f'op="{name}"') as caught:
            assert_like(function(x, op), result)
        assert [each.filename for each in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_what_cannot_wrap_or_was_asked_for_does_not_warn():
    x = np.ones(300, np.uint8)
    assert [ht.reduce(x, op) for op in (np.maximum, operator.or_, "sum")] == [1, 1, 300]
    assert ht.reduce(x.astype(np.int64), np.add) == ht.reduce(x.astype("f4"), np.add) == 300
    assert ht.reduce(x > 0, np.multiply)
    assert ht.reduce(x, np.add, out=np.zeros((), np.uint8)) == 44
    assert ht.reduce(x, np.add, out=np.zeros((), np.int64)) == 300
    matrix = ht.array(np.ones((2, 600), np.int32).T.copy()).T
    assert ht.linalg.matvec(matrix, np.ones(600, np.int32)).numpy().tolist() == [600, 600]


@pytest.mark.parametrize(
    ("op", "given", "wanted"),
    [("sum", "i4", "i4"), ("sum", "i8", "u1"), ("max", "i8", "i2"), ("sum", "f4", "f8")],
)
def test_an_out_of_another_width_is_filled_as_by_numpy(hetero_device, op, given, wanted):
    x = values(given, 4200, 0, 2**30)
    expected = UFUNCS[op].accumulate(x, out=np.empty(x.shape, wanted))
    for a, make in ((x, np.zeros), (x, ht.zeros), (ht.array(x), np.zeros)):
        assert_like(ht.scan(a, op, out=make(x.shape, wanted)), expected)
        assert_like(ht.reduce(a, op, out=make((), wanted)), expected[-1])


def test_an_identity_has_the_type_of_out(hetero_device):
    x, out = ht.array([3, 1, 2]), ht.empty(3, np.int8)
    assert ht.scan(x, "min", exclusive=True, out=out).numpy().tolist() == [127, 3, 1]
    assert ht.scan(x, "max", exclusive=True, out=out).numpy().tolist() == [-128, 3, 3]
    assert ht.reduce(x[:0], "max", identity=-5, out=out[0, ...]).item() == -5
    with pytest.raises(ValueError, match="int8 cannot hold"):
        ht.scan(x, "min", exclusive=True, identity=1000, out=out)


def listed(a, b):
    return {a: b}


def calls_listed(a, b):
    return listed(a, b)


@pytest.mark.parametrize("function", [ht.reduce, ht.scan])
def test_an_operator_that_does_not_compile_shows_only_the_users_lines(function):
    for op, lines in ((calls_listed, 2), (lambda a: a, 1), (np.bitwise_or, 0)):
        with pytest.raises(ht.CompileError, match=f"op of ht.{function.__name__}") as caught:
            function(np.ones(5000), op)
        message = str(caught.value)
        assert message.count("File") == message.count(__file__) == lines
        assert "`_" not in message and "combine" not in message
