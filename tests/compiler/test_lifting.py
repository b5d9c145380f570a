"""A loop whose rounds are independent becomes an axis of the launch, and no other loop does."""

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.variant import Variant
from tests import group_oracle
from tests.helpers import define

EACH = "for j in range(m): "
LIFTED = {
    "row": EACH + "out[i, j] = 2 * a[i, j]",
    "interior": "for j in range(1, m - 1): out[i, j] = a[i, j - 1] - a[i, j + 1]",
    "reversed": EACH + "out[i, m - 1 - j] += a[j, i]",
    "flat": EACH + "counts[i * m + j] += j",
    "product": EACH + "\n t = 0.0\n for p in range(5): t += a[i, p] * a[p, j]\n out[i, j] = t",
    "product, j innermost": EACH + "out[i, j] = 0\nfor p in range(m):\n x = a[i, p]\n "
    + EACH + "out[i, j] += x * a[p, j]",
    "a variable": "s = 1\nfor p in range(m // 4):\n s = 3 - s\n " + EACH + "out[i, j] += s",
    "while": EACH + "\n k, x = 0, a[i, j]\n while x > 1: k, x = k + 1, x // 2\n out[i, j] = k",
    "continue": EACH + "\n if a[i, j] > 4: continue\n out[i, j] = j",
    "under a test": "if a[i, 0] > 3:\n " + EACH + "out[i, j] = 7",
    "two arrays": EACH + "out[i, j] = j\nfor k in range(m): counts[i * m + k] = k + int(out[i, k])",
    "two loops": "for y in range(i * 0, m):\n " + EACH + "cube[i, y, j] = a[y, j] + i",
    "histogram": EACH + "ht.atomic_add(counts, keys[i, j], 1)",
}  # fmt: skip
KEPT = {
    "running sum": "t = 0.0\n" + EACH + "\n t += a[i, j]\n out[i, j] = t",
    "recurrence": "for j in range(1, m): out[i, j] = out[i, j - 1] + 1",
    "read ahead": "for j in range(m - 1): out[i, j] = out[i, j + 1] + 1",
    "one element": EACH + "out[i, 0] = j",
    "halved index": EACH + "out[i, j // 2] += j",
    "two counters in an index": "for p in range(3):\n for j in range(m - 3): out[i, j + p] = p",
    "mirror": EACH + "out[i, j] = j\nfor k in range(m): out[i, k] += out[i, m - 1 - k]",
    "other ends": EACH + "out[i, j] = j\nfor k in range(m - 1): out[i, k] += 1",
    "a store outside": EACH + "out[i, j] = j\nout[i, 0] = -1",
    "a load outside": "x = out[i, 1]\n" + EACH + "out[i, j] = x + 1",
    "a result": "x = 0.0\n" + EACH + "out[i, j] = x = a[i, j]\nif x > 3: counts[i] = 1",
    "break": EACH + "\n if a[i, j] > 7: break\n out[i, j] = 1",
    "check": EACH + "out[i, j] = a[i, keys[i, j] % 9 + int(a[i, j] > 99)] + a[i, keys[i, j]]",
    "triangle": "for j in range(i): out[i, j] = 1",
    "a loop beside it": "t = 0.0\n" + EACH + "t += a[i, j]\n" + EACH + "out[i, j] = t",
    "transposed store": EACH + "\n for p in range(m): cube[i, j, p] = cube[i, p, j] + 1",
}
SIGN = "each round is a work-item of its own"


def function_of(body):
    lines = ["i = ht.global_id()", *body.splitlines()]
    return define("def example(out, counts, cube, a, keys, m):\n    " + "\n    ".join(lines))


def arguments_of(m, side=40):
    generator = np.random.default_rng(m)
    out, a = generator.integers(0, 9, (2, side, side)).astype(np.float32)
    keys = generator.integers(0, 9, (side, side), np.uint8)
    return out, np.zeros(side * side, np.int32), np.zeros((side,) * 3, np.float32), a, keys, m


@pytest.fixture
def always_large(monkeypatch):
    monkeypatch.setattr(Variant, "is_large", lambda self, sizes: True)


@pytest.mark.parametrize("name", LIFTED | KEPT)
def test_results_are_plain_pythons(name, hetero_device, always_large):
    function = function_of((LIFTED | KEPT)[name])
    launch = ht.kernel(function)[5]
    assert (SIGN in str(launch.explain(*arguments_of(37)))) == (name in LIFTED)
    for m in 37, 37, 37, 21, 4, 0:  # the third launch goes through a stub
        expected, actual = arguments_of(m), arguments_of(m)
        group_oracle.run(function, (5,), (1,), *expected)
        launch(*actual)
        assert all(map(np.array_equal, actual, expected))


def test_a_stub_notices_a_new_length(hetero_device, always_large):
    launch = ht.kernel(function_of(EACH + "out[i, j] += 1"))[3]
    arguments = [ht.array(np.zeros_like(each)) for each in arguments_of(0)[:-1]]
    for m in (lengths := [20] * 4 + [30, 17, 20, 40]):
        launch(*arguments, m)
    assert arguments[0].numpy()[2].tolist() == [sum(m > j for m in lengths) for j in range(40)]
    with pytest.raises(IndexError, match="index 40 "):
        launch(*arguments, 41)
        ht.synchronize()


def test_an_array_that_is_passed_twice_is_read_first(hetero_device, always_large):
    launch = ht.kernel(function_of("x = a[i, 0]\n" + EACH + "out[i, j] = x + 1"))[40]
    _, counts, cube, a, keys, m = arguments_of(40)
    expected = np.repeat(a[:, :1] + 1, 40, axis=1)
    launch(a, counts, cube, a, keys, m)
    assert np.array_equal(a, expected)


def test_graphs_and_spread_lift_too(hetero_device, always_large):
    launch = ht.kernel(function_of(LIFTED["row"]))[40]
    out, *others = host = arguments_of(40)
    with ht.spread([hetero_device], tile=7):
        launch(*host)
    arrays = [ht.zeros(out.shape, out.dtype), *map(ht.array, others[:-1])]
    with ht.capture() as graph:
        launch(*arrays, 40)
    graph.run().wait()
    assert np.array_equal(out, 2 * host[3]) and np.array_equal(arrays[0].numpy(), out)


@pytest.mark.parametrize("name", ["product, j innermost", "product"])
def test_a_product_by_rows_gets_register_tiles(name, monkeypatch):
    def told():
        function = function_of(LIFTED[name].replace("range(5)", "range(m)"))
        out, counts, _, a, keys, _ = arguments_of(0, 200)
        with ht.device("cpu"):
            return str(ht.kernel(function)[200].explain(out, counts, a[None], a, keys, 200))

    assert "register tiles" in told()
    monkeypatch.setenv("HETERO_DISABLE_PASSES", "lift_parallel_loops")
    assert SIGN not in told()
