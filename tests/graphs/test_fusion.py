import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetero as ht
from tests.helpers import define

N = 300


def kernel_of(text, parameters="a, b", **options):
    lines = text.replace("\n", "\n    ")
    return ht.kernel(**options)(
        define(f"def step({parameters}):\n    i = ht.global_id()\n    {lines}")
    )


def compared(work, *hosts, layout=None):
    """The graph of `work`, once it has given the same bits as plain launches."""
    plain, captured = ([ht.array(each, layout=layout) for each in hosts] for _ in range(2))
    with ht.capture() as graph:
        work(*captured)
    graph.run(times=2)
    for _ in range(2):
        work(*plain)
    for one, other in zip(plain, captured):
        np.testing.assert_array_equal(one.numpy(), other.numpy())
    return graph


PAIRS = [
    ("a[i] = b[i] + 1", "b[i] = 2 * a[i]", None),
    ("a[2 * i] = b[i]", "a[2 * i + 1] = a[2 * i] + 1", None),
    ("for k in range(2):\n    a[2 * i + k] = b[i] + k", "b[i] = a[2 * i] * a[2 * i + 1]", None),
    ("a[i] = b[i] + 1", f"b[i] = a[{N} + (i * 7) % {N}]", None),
    ("if b[i] > 5:\n    return\na[i] = 1", "b[i] = a[i] + 3", None),
    ("b[i] += 1", "ht.atomic_add(a, b[i] % 4, 1)", None),
    ("a[i] = b[i] + 1", "b[i] = a[max(i - 1, 0)] + a[i + 1]", "may read in `a`"),
    ("a[i] = b[i + 1]", "b[i] = 0", "may overwrite in `b`"),
    ("a[i] = b[i] + 1", "b[i] = a[0]", "may read"),
    ("a[2 * i] = b[i]", "b[i] = a[2 * i + 2]", "may read"),
    ("a[i] = b[i] + 1", "b[i] = a[b[i] % 9]", "may read"),
    ("ht.atomic_add(a, i % 4, 1)", "b[i] = a[i]", "atomic"),
    ("b[i] = ht.atomic_add(a, i, 1)", "b[i] += 1", "result of an atomic"),
    ("a[i] = b[i]", "b[i] = ht.group_sum(a[i])", "barriers"),
]


@pytest.mark.parametrize(("first", "second", "obstacle"), PAIRS)
def test_what_is_fused_and_what_stops_it(hetero_device, first, second, obstacle):
    kernels = [kernel_of(each, group=20) for each in (first, second)]
    hosts = np.arange(6 * N, dtype=np.int32).reshape(2, -1) % 11
    graph = compared(lambda a, b: [each[N](a, b) for each in kernels], *hosts)
    assert graph.launches == (2 if obstacle else 1)
    assert (obstacle or "2 x step") in graph.explain()


def test_views_shapes_and_precisions(hetero_device):
    double, exact = (kernel_of("a[i] = 2 * b[i]", precision=each) for each in ("standard", "exact"))

    def work(a, b):
        double[N](a[::2], b)
        double[N](a[1::2], b)
        double[N](b, a[1:])
        double[N - 1](a, b)
        exact[N - 1](b, a)
        ht.copy(a, b)
        double[N](a[1:], a)

    graph = compared(work, *np.arange(4.0 * N).reshape(2, -1))
    assert graph.launches == 5
    for words in ("different views", "its shape", "precision", "a copy comes between"):
        assert words in graph.explain()


def test_two_axes_rows_and_complex_numbers(hetero_device):
    flat = kernel_of("b[i[0] * a.shape[1] + i[1]] = a[i] * 1j")
    back = kernel_of("a[i] += b[i[0] * a.shape[1] + i[1]]")
    turn = kernel_of("b[i[0] * a.shape[1] + i[1]] = a[i[1], i[0]]")
    a = np.arange(81).reshape(9, 9).astype(np.complex64)
    work = lambda a, b: [each[a.shape](a, b) for each in (flat, back, turn)]  # noqa: E731
    assert compared(work, a, a.ravel()).launches == 2
    rows, total = kernel_of("a[i] = 2 * a[i] + b[i]"), kernel_of("b[i] = a[i].sum()")
    a = np.arange(4 * N, dtype=np.float32).reshape(N, 4)
    assert (
        compared(lambda a, b: [each[N](a, b) for each in (rows, total)], a, a[:, 0]).launches == 1
    )


@pytest.mark.parametrize("layout", ["aos", "soa", "aosoa"])
def test_records(hetero_device, layout):
    push, move = kernel_of("a[i].v += a[i].m", "a"), kernel_of("a[i].x += a[i].v", "a")
    records = np.zeros(N, [("m", "f4"), ("x", "f4", 3), ("v", "f4", 3)])
    records["m"] = np.arange(N)
    assert compared(lambda a: [push[N](a), move[N](a)], records, layout=layout).launches == 1


def test_a_long_capture_is_cut_into_kernels_that_fit(hetero_device):
    shift = kernel_of("a[i] = a[i] * 3 + b")
    graph = compared(lambda a: [shift[N](a, each) for each in range(300)], np.arange(N))
    assert 1 < graph.launches < 10


def test_fusion_can_be_turned_off(hetero_device):
    step, a = kernel_of("a[i] += b"), ht.zeros(N)
    with ht.capture(fuse=False) as graph:
        step[N](a, 1)
        step[N](a, 2)
    graph.run()
    assert graph.launches == 2 and "fuse=False" in graph.explain() and (a.numpy() == 3).all()


STEPS = [
    kernel_of(text, "a, b, s", precision="exact")
    for text in (
        "a[i] = b[i] * s",
        "a[i] = a[i] * b[i] + s",
        "a[i] -= b[i] / s",
        "a[i] = math.sqrt(abs(b[i + 1]))",
        "if b[i] > s:\n    a[i] = b[i]",
        "if b[i] < 0:\n    return\na[i] += s",
        "for k in range(3):\n    a[i] += b[i] * k",
        "a[i] = b[0] + s",
    )
]
VIEWS = [slice(None)] * 6 + [slice(1, None), slice(0, None, 2), slice(1, None, 2)]
VIEW = st.tuples(st.integers(0, 2), st.sampled_from(VIEWS))


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.tuples(st.sampled_from(STEPS), VIEW, VIEW), min_size=4, max_size=8))
def test_generated_sequences_give_the_same_bits_fused(hetero_device, launches):
    def work(*arrays):
        for number, (step, *views) in enumerate(launches):
            step[N](*(arrays[which][part] for which, part in views), 0.3 + number)

    compared(work, *np.random.default_rng(0).normal(size=(3, 2 * N + 4)).astype(np.float32))


def test_a_product_is_rounded_before_the_next_kernel_adds_to_it(hetero_device):
    if hetero_device.backend == "opencl" and "NVIDIA" in hetero_device.model:
        pytest.skip("NVIDIA's OpenCL driver fuses products and sums by itself")
    times, plus = kernel_of("a[i] *= b[i]"), kernel_of("a[i] += b[i] * 3 + 1")
    hosts = np.random.default_rng(0).normal(size=(2, N)).astype(np.float32)
    assert compared(lambda a, b: [times[N](a, b), plus[N](a, b)], *hosts).launches == 1


def test_a_stored_constant_is_not_folded_into_the_next_kernel(hetero_device):
    put, log = (
        kernel_of(f"a[i] = {each}", "a", precision="exact") for each in (0.7, "math.log(a[i])")
    )
    assert compared(lambda a: [put[N](a), log[N](a)], np.zeros(N, np.float32)).launches == 1
