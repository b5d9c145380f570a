"""The math functions over their whole range, against long double."""

import platform

import numpy as np
import pytest

import hetero as ht
from tests.conformance.harness import FLOATS, assert_same, flushed
from tests.helpers import has_subnormals, need_float64, python, script

COUNT = 60_000

# OpenCL's bounds, in units of the last place, and a range where each function is at its hardest.
OF_ONE = {
    np.exp: (3, 90), np.exp2: (3, 130), np.expm1: (3, 2), np.log: (3, 2), np.log2: (3, 2),
    np.log10: (3, 2), np.log1p: (2, 1), np.sin: (4, 100), np.cos: (4, 100), np.tan: (5, 100),
    np.arcsin: (4, 1), np.arccos: (4, 1), np.arctan: (5, 3), np.sinh: (4, 3), np.cosh: (4, 3),
    np.tanh: (5, 3),
}  # fmt: skip
OF_TWO = {np.power: (16, 30), np.arctan2: (6, 3), np.hypot: (4, 3), np.fmod: (0, 100)}


@ht.kernel
def apply(out, function, inputs):
    i = ht.global_id()
    out[i] = function(inputs[0][i]) if len(inputs) == 1 else function(inputs[0][i], inputs[1][i])


def samples(dtype, reach, seed):
    generator = np.random.default_rng(seed)
    any_bits = np.frombuffer(generator.bytes(COUNT * np.dtype(dtype).itemsize), dtype)
    spread = generator.choice([-1, 1], COUNT) * 10 ** generator.uniform(-6, 6, COUNT)
    near_turns = generator.integers(1, 40_000, COUNT) * (np.pi / 2)
    others = np.concatenate([generator.uniform(-reach, reach, COUNT), spread, near_turns])
    return np.concatenate([any_bits[any_bits == any_bits], others.astype(dtype)])[
        -4 * COUNT + 1000 :
    ]


@pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 60, reason="long double is no wider than double here"
)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [*OF_ONE, *OF_TWO], ids=lambda function: function.__name__)
def test_error_is_within_bounds(hetero_device, function, dtype):
    need_float64(dtype)
    ulps, reach = (OF_ONE | OF_TWO)[function]
    inputs = tuple(samples(dtype, reach, seed) for seed in range(function.nin))
    out = np.empty_like(inputs[0])
    apply[out.shape](out, function, inputs)
    with np.errstate(all="ignore"):
        expected = function(*(each.astype(np.longdouble) for each in inputs)).astype(dtype)
    if not has_subnormals(hetero_device):
        out, expected = flushed(out), flushed(expected)
    assert_same(out, expected, ulps)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_cpu_is_exact_where_people_count_on_it(dtype):
    def computed(function, *inputs):
        inputs = tuple(np.array(each, dtype).ravel() for each in np.broadcast_arrays(*inputs))
        out = np.empty_like(inputs[0])
        with ht.device("cpu"):
            apply[out.shape](out, function, inputs)
        return out.tolist()

    assert computed(np.log10, 10.0 ** np.arange(11)) == list(range(11))
    assert computed(np.log2, 2.0 ** np.arange(-40, 40)) == list(range(-40, 40))
    assert computed(np.exp2, np.arange(-40, 40)) == [2.0**k for k in range(-40, 40)]
    bases, exponents = np.arange(-15, 16)[:, None], np.arange(7)
    assert computed(np.power, bases, exponents) == (bases**exponents).ravel().tolist()
    assert computed(np.cos, [0]) == computed(np.exp, [0]) == computed(np.tanh, [30]) == [1]
    assert computed(np.hypot, [3, 5], [4, 12]) == [5, 13]


def test_a_huge_power_of_a_number_near_one(hetero_device):
    need_float64()
    generator = np.random.default_rng(0)
    x = generator.uniform(0.5, 2, COUNT)
    y = generator.uniform(-700, 700, COUNT) / np.log(x)
    out = np.empty_like(x)
    apply[out.shape](out, np.power, (x, y))
    assert_same(out, x**y, 16)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 processors may lack FMA")
def test_a_processor_without_fma_is_as_accurate_and_calls_no_library_for_it(tmp_path):
    text = """
        from llvmlite import binding

        binding.get_host_cpu_name = lambda: "nehalem"
        binding.get_host_cpu_features = binding.FeatureMap

        from tests.conformance import test_accuracy as tests

        cpu = ht.device("cpu")

        for dtype in tests.FLOATS:
            for function in (np.exp, np.sin, np.log, np.power, np.fmod):
                tests.test_error_is_within_bounds(cpu, function, dtype)
            tests.test_the_cpu_is_exact_where_people_count_on_it(dtype)
            x = np.ones(99, dtype)
            code = tests.apply[99].assembly(x.copy(), np.exp, (x,), backend="cpu")
            assert "mulp" in code and "fma" not in code
        tests.test_a_huge_power_of_a_number_near_one(cpu)
    """
    python(script(tmp_path, text), HETERO_DEVICE="cpu")


@pytest.mark.parametrize("exponent", [1.5, 2.5, -1.5])
def test_powers_by_way_of_a_root(hetero_device, exponent):
    @ht.kernel
    def power(out, x):
        out[ht.global_id()] = x[ht.global_id()] ** exponent

    x = np.float32([*np.geomspace(1e-14, 1e14, 999), 0, -0.0, -1, np.inf, -np.inf, np.nan, 3e38])
    power[x.shape](out := np.zeros_like(x), x)
    with np.errstate(all="ignore"):
        expected = (x.astype(float) ** exponent).astype(np.float32)
    np.testing.assert_allclose(out, expected, rtol=8 * np.finfo(np.float32).eps)
    assert not np.signbit(out[~np.isnan(out)]).any()


@pytest.mark.parametrize(
    "name", "exp sinh cosh tanh sin cos tan arcsin arccos arctan arcsinh arccosh arctanh".split()
)
def test_complex_functions_of_infinities_and_nans(name):
    parts, z = np.array([0.0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan]), np.empty((7, 7), complex)
    z.real, z.imag = parts[:, None], parts
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    result = getattr(np, name)(ht.array(z, device="cpu")).numpy()
    # C leaves open the sign of an infinity whose other part is NaN.
    np.testing.assert_allclose(abs(result.view(float)), abs(expected.view(float)), atol=1e-15)
