"""A guard at the start of a kernel goes in the launches where it stops no work-item."""

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import contains
from tests.compiler.test_canonical import arguments_of, check, function_of, launch_of

GUARDED = [
    "if i < n: out[i, 0] = a[i, 1]",
    "if i >= len(out) or i >= n: return\nfor p in range(3): out[i, 0] += a[i, p]",
    "for each in x[i * n : (i + 1) * n]: out[i, 0] += each",
]


@pytest.mark.parametrize("body", GUARDED)
def test_only_a_launch_that_needs_the_guard_has_it(body):
    function = function_of(body)
    exact, longer = (launch_of(function, count, arguments_of(16, 81, 9)) for count in (9, 16))
    assert exact.variant.is_proved and not contains(exact.variant.checked_body, ir.If)
    assert longer.variant.is_proved and contains(longer.variant.checked_body, ir.If)


@pytest.mark.parametrize("body", GUARDED)
def test_repeated_launches_follow_the_limit(body, hetero_device):
    kernel = ht.kernel(function_of(body))
    for n in (9, 9, 9, 5, 5, 5, 9, 0, -2, 12):
        check(kernel, 9, arguments_of(9, 81, n))


def test_a_stub_notices_that_the_guard_has_begun_to_matter(hetero_device):
    @ht.kernel
    def count(out, n):
        i = ht.global_id()
        if i < n:
            out[i] += 1

    out = ht.zeros(6, np.int32)
    for n in (6, 6, 6, 6, 2, 2, 2, 6):
        count[6](out, n)
    assert out.numpy().tolist() == [8, 8, 5, 5, 5, 5]


def test_a_large_launch_keeps_only_the_checks_that_it_needs(hetero_device):
    @ht.kernel
    def patch(out, a, fixes):
        i = ht.global_id()
        out[i] = a[i]
        if a[i] < 0:
            out[i] += fixes[i]

    a = np.arange(-5, 2**14, dtype=np.int32)
    launch, out, fixes = patch[len(a)], np.zeros_like(a), np.full(5, 9, np.int32)
    checks = [each for each in launch.explain(out, a, fixes).notes if "a check" in each]
    assert len(checks) == 1 and "fixes[i]" in checks[0]
    for _ in range(3):
        launch(out, a, fixes)
    assert np.array_equal(out, a + 9 * (a < 0))
    for arguments in ((out, a, fixes[:4]), (out[:-1], a, fixes), (out, a[:-1], fixes)):
        with pytest.raises(IndexError):
            launch(*arguments)
