"""Small inputs on which kernel compilers are known to go wrong."""

import importlib.util
import math
import os

import numpy as np
import pytest

import hetero as ht
from tests.helpers import define, python, script

NAN = math.nan


def evaluate(expression, result=float, **inputs):
    """The expression's value, with each input read from an array so that nothing is folded."""
    loads = "".join(
        f"    {name} = {name}_[i]\n"
        for name, value in inputs.items()
        if isinstance(value, np.generic)
    )
    parameters = [name + "_" * isinstance(value, np.generic) for name, value in inputs.items()]
    head = f"def expression(out, {', '.join(parameters)}):\n    i = ht.global_id()\n"
    text = f"{head}{loads}    out[i] = {expression}\n"
    out = np.empty(40, result)
    ht.kernel(define(text))[40](
        out,
        *(np.full(40, each) if isinstance(each, np.generic) else each for each in inputs.values()),
    )
    np.testing.assert_array_equal(out, np.full(40, out[0]))
    return out[0]


@pytest.mark.parametrize(
    ("expression", "inputs", "expected"),
    [
        ("x + 1 > x", {"x": np.uint64(2**60)}, True),
        ("x + 1.0 - x", {"x": np.float32(2**24)}, 0),
        ("a // b", {"a": np.int32(-9), "b": np.int32(4)}, -3),
        ("a // b", {"a": np.int32(9), "b": np.int32(-4)}, -3),
        ("a % b", {"a": np.int32(-9), "b": np.int32(4)}, 3),
        ("a % b", {"a": np.int32(9), "b": np.int32(-4)}, -3),
        ("a // b", {"a": np.int32(-(2**31)), "b": np.int32(-1)}, -(2**31)),
        ("a // b", {"a": np.int32(5), "b": np.int32(0)}, 0),
        ("5 // 0 + 5 % n", {"n": 0}, 0),
        ("1.0 / n", {"n": 0}, math.inf),
        ("a << 40", {"a": np.int32(1)}, 0),
        ("a >> n", {"a": np.int32(-8), "n": 40}, -1),
        ("min(pixel, limit)", {"pixel": np.uint8(200), "limit": 300}, 200),
        ("max(pixel, limit)", {"pixel": np.uint8(200), "limit": 300}, 300),
        ("min(pixel, 300) + 100", {"pixel": np.uint8(200)}, 300),
        ("min(pixel, 250) + 100", {"pixel": np.uint8(200)}, 44),
        ("np.clip(pixel, -5, limit)", {"pixel": np.uint8(200), "limit": 300}, 200),
        ("(pixel if n else 0.5) + 100", {"pixel": np.uint8(200), "n": 1}, 300),
        ("~(p * q)", {"p": np.True_, "q": np.True_}, False),
        ("p + q", {"p": np.True_, "q": np.True_}, True),
        ("p + q", {"p": True, "q": True}, 2),
        ("max(x, 7)", {"x": np.float64(NAN)}, NAN),
        ("max(7, x)", {"x": np.float64(NAN)}, 7),
        ("np.maximum(7, x)", {"x": np.float64(NAN)}, NAN),
        ("2**-1 + n", {"n": 0}, 0.5),
        ("n**m", {"n": 2, "m": -1}, 0),
        ("x**0.5", {"x": -4.0}, NAN),
        ("math.sqrt(x)", {"x": -1}, NAN),
        ("round(x)", {"x": 2.5}, 2),
        ("np.uint8(x)", {"x": 300.0}, 255),
        ("np.uint8(n)", {"n": 300}, 44),
        ("int(x)", {"x": NAN}, 0),
    ],
)
def test_expression(hetero_device, expression, inputs, expected):
    np.testing.assert_equal(evaluate(expression, **inputs), expected)


def test_an_id_is_signed(hetero_device):
    @ht.kernel
    def backwards(out, a):
        i = ht.global_id()
        out[i] = a[-i]

    out = np.empty(4, int)
    backwards[4](out, np.array([10, 20, 30, 40]))
    assert out.tolist() == [10, 40, 30, 20]


def test_an_offset_too_wide_for_its_type_is_an_error(hetero_device):
    bins = np.arange(512)
    assert evaluate("bins[256 * c + pixel]", bins=bins, c=0, pixel=np.uint8(5)) == 5
    with pytest.raises(OverflowError, match=r"256 is out of bounds for uint8.*int\(\.\.\.\)"):
        evaluate("bins[256 * c + pixel]", bins=bins, c=1, pixel=np.uint8(5))
    with pytest.raises(ht.CompileError, match="256 does not fit uint8"):
        evaluate("bins[256 + pixel]", bins=bins, pixel=np.uint8(5))


def test_a_loop_that_runs_off_the_end_stops(hetero_device):
    @ht.kernel
    def first_set(out, a):
        k = i = ht.global_id()
        while a[k] == 0:
            k += 1
        out[i] = k

    with pytest.raises(IndexError, match="index 100 "):
        first_set[50](np.empty(50, int), np.zeros(100))


def test_tuple_assignment_loop_variables_and_unset_variables(hetero_device):
    @ht.kernel
    def scopes(out, p, q):
        p, q = q, p - q
        for k in range(3):
            pass
        if p > 100:
            never = 5
        for step in range(3):
            if step:
                out[4] = previous
            previous = step + 10
        out[0], out[1], out[2], out[3] = p, q, k, never

    out = np.empty(5, int)
    scopes[1](out, 3, 10)
    assert out.tolist() == [10, -7, 2, 0, 11]


def test_the_middle_of_a_chain_runs_once(hetero_device):
    def take(counter):
        counter[0] += 1
        return counter[0] - 1

    @ht.kernel
    def chain(out, counter):
        out[0] = 0 <= take(counter) < 1

    out, counter = np.zeros(1, bool), np.zeros(1, int)
    chain[1](out, counter)
    assert (out[0], counter[0]) == (True, 1)


@ht.kernel
def accumulate(a, b):
    i, j = ht.global_id()
    a[i, j] += b[i, j]


def test_mixed_memory_order(hetero_device):
    a = np.arange(6).reshape(2, 3)
    accumulate[2, 3](a, np.asfortranarray(a))
    assert a.tolist() == [[0, 2, 4], [6, 8, 10]]


def test_byte_order(hetero_device):
    @ht.kernel
    def increment(a):
        a[ht.global_id()] += 1

    a = np.array([1, 2, 256], ">i4")
    increment[3](a)
    assert a.tolist() == [2, 3, 257]


@pytest.mark.parametrize("place", [np.array, ht.array])
def test_overlap(hetero_device, place):
    a = place([[1, 2], [3, 4]])
    accumulate[2, 2](a, a.T)
    assert np.asarray(a).tolist() == [[2, 5], [5, 8]]


def test_a_partly_written_output_keeps_the_rest(hetero_device):
    @ht.kernel
    def evens(out):
        out[2 * ht.global_id()] = 0

    out = np.full(9, 7)
    evens[5](out)
    assert out.tolist() == [0, 7, 0, 7, 0, 7, 0, 7, 0]


def test_ids_past_32_bits(hetero_device):
    @ht.kernel
    def last(out):
        i = ht.global_id()
        if i == ht.global_size() - 1:
            out[0] = i

    out = np.zeros(1, int)
    last[2**31 + 8](out)
    assert out[0] == 2147483655


@pytest.mark.parametrize("shape", [(70000, 2), (140000, 130), (70000, 1, 2), (300, 300, 60, 1, 2)])
def test_long_outer_axes(hetero_device, shape):
    @ht.kernel
    def mark(out):
        out[ht.global_id()] += 1

    out = np.zeros(shape, np.int8)
    mark[shape](out)
    assert (out == 1).all()


def test_any_python_name_is_safe(hetero_device):
    @ht.kernel
    def float(kernel, local, σ, inf):
        i = ht.global_id()
        half = local[i] / 2
        get_global_id = _ = half  # a comment that ends in a backslash, or a trigraph ??/ \
        kernel[i] = get_global_id * σ + inf  # */

    out = np.zeros(1)
    float[1](out, np.array([6.0]), 1, 0)
    assert out[0] == 3


def test_no_stale_code_in_memory_or_on_disk(hetero_device, tmp_path):
    path = script(
        tmp_path,
        """
        def make(helper):
            @ht.kernel
            def apply(x):
                x[0] = helper(x[0])
            return apply

        for helper in (lambda x: x + 1, lambda x: x * 10):
            x = np.array([4])
            make(helper)[1](x)
            print(x[0])
        """,
    )
    for _ in range(2):
        assert python(path, HETERO_DEVICE=hetero_device).stdout.split() == ["5", "40"]


def test_the_imported_source_runs_even_if_the_file_has_changed(hetero_device, tmp_path):
    text = "def helper():\n    return {}\n@ht.kernel\ndef answer(x):\n    x[0] = helper() + {}\n"
    spec = importlib.util.spec_from_file_location("edited", script(tmp_path, text.format(1, 10)))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    script(tmp_path, "\n\n" + text.format(2, 20))
    x = np.zeros(1, int)
    module.answer[1](x)
    assert x[0] == 11


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_fork(tmp_path):
    path = script(
        tmp_path,
        """
        import os

        @ht.kernel
        def ramp(out):
            out[ht.global_id()] = ht.global_id()

        def total(device):
            out = np.zeros(10**6)
            with ht.device(device):
                ramp[out.shape](out)
            return int(out.sum())

        devices = ht.devices()
        held = [ht.zeros(5, device=device) for device in devices]
        expected = [total(device) for device in devices * 3][0]
        if os.fork() == 0:
            assert total("cpu") == total("cpu") == expected == 499999500000
            assert [device.name for device in ht.devices()] == ["cpu"]
            assert ht.zeros(3).numpy().tolist() == [0, 0, 0]
            for device, array in zip(devices[1:], held[1:]):
                for attempt in (lambda: total(device), array.numpy, array.copy):
                    try:
                        attempt()
                    except ht.DeviceError as error:
                        assert "fork" in str(error) and "spawn" in str(error)
                    else:
                        os._exit(1)
            del held
            print("child is fine", flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        assert [total(device) for device in devices] == [expected] * len(devices)
        """,
    )
    assert python(path, HETERO_NUM_THREADS=3).stdout == "child is fine\n"
