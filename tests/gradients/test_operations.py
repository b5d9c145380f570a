"""The derivative of every operation, also where a routine has a special case."""

import math

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.ir.operations import OPERATIONS
from tests.gradients.oracle import check_gradient
from tests.helpers import define


def test_every_operation_that_can_give_a_float_has_derivatives_or_a_reason():
    for row in OPERATIONS.values():
        result = row.types.split("-> ")[1]
        if result == "any" or (result == "T" and "f" in row.kinds):
            is_reason = isinstance(row.derivatives, str) and len(row.derivatives) > 20
            assert is_reason or len(row.derivatives) == row.arity, row.name


def check_all(expressions, *values):
    lines = [f"    out[{k}, i] = {each}" for k, each in enumerate(expressions)]
    start = "def all_of(out, a, b):\n    i = ht.global_id()\n    x, y = a[i], b[i]\n"
    kernel = ht.kernel(define(start + "\n".join(lines)))

    def run(a, b):
        out = ht.zeros((len(lines), len(a)), a.dtype)
        kernel[len(a)](out, a, b)
        return out.view(float)

    check_gradient(run, *map(np.array, values))


EVERYWHERE = "sin cos tan sinh cosh tanh exp exp2 expm1 log1p arcsin arccos arctan arcsinh arctanh"
AWAY_FROM_0 = "log log2 log10 sqrt reciprocal square absolute sign"


def test_real_functions(hetero_device):
    unary = [f"np.{each}(x)" for each in f"{EVERYWHERE} degrees radians".split()]
    unary += [f"np.{each}(y)" for each in f"{AWAY_FROM_0} cbrt".split()]
    unary += ["np.arccosh(y + 1)", "math.erf(x)", "math.erfc(x)", "math.ldexp(x, 3)", "-x"]
    unary += [f"math.{each}(y * {scale})" for each in ("gamma", "lgamma") for scale in (1, -3.3)]
    unary += [f"{each}(y * 3.7)" for each in ("np.floor", "np.ceil", "np.trunc", "np.rint")]
    unary += ["math.modf(y * 3.7)[0]", "math.frexp(y * 3.7)[0]", "round(y * 3.71, 1)"]
    unary += [f"y ** {each}" for each in (3, -1, 0.5, 1.5, 2.5, -1.5, 0.3, 0)]
    check_all(unary, [0.0, 0.5, -0.7, 0.1], [0.4, 0.5, 1.0, 2.2])


def test_real_functions_of_two_numbers(hetero_device):
    names = "arctan2 hypot logaddexp logaddexp2 nextafter divide"
    binary = [f"np.{each}(x, y)" for each in names.split()]
    binary += [f"{each}(x * 7.3 + 0.01, y)" for each in ("np.fmod", "np.mod", "math.remainder")]
    binary += ["y ** x", "np.copysign(y, x + 0.1)", "(x + 0.01) // y", "math.fsum((x, y, x * y))"]
    check_all(binary, [0.0, 0.5, -0.7, 0.1], [0.4, 0.5, 1.0, 2.2])


def test_complex_functions(hetero_device):
    unary = [f"np.{each}(x)" for each in EVERYWHERE.split()]
    unary += [f"np.{each}(y)" for each in AWAY_FROM_0.split()]
    unary += ["np.arccosh(y + 1)", "y ** x", "y ** (x + 2)", "x / y", "np.angle(y) * x.conjugate()"]
    check_all(unary, [0, 0.5, 0.3j, -0.2 + 0.4j], [1, 0.5 + 1j, 2j, 0.3 - 0.1j])


@pytest.mark.parametrize(
    ("expression", "value", "expected"),
    [
        ("x % 2", 4, 1),
        ("x ** np.float32(x + 2)", 0, 0),
        ("math.sqrt(x * x) ** 2", 0, 0),
        ("math.hypot(x, x)", 0, 0),
        ("np.linalg.norm(a[:1] * 2) + a[:1].std()", 0, 0),
        ("1 / (1 + np.exp(-x))", -100, 0),
        ("np.logaddexp(x, x)", 1e8, 1),
        ("math.sqrt(x)", 0, math.inf),
    ],
)
def test_special_points(hetero_device, expression, value, expected):
    kernel = ht.kernel(define(f"def f(out, a):\n    x = a[0]\n    out[0] = {expression}"))
    out, a = ht.zeros(1, np.float32), ht.full(1, value, np.float32)
    with ht.tape() as tape:
        kernel[1](out, a)
    assert tape.gradient(out, a).item() == expected
