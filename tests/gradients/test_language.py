"""The gradient of each part of the kernel language."""

import dataclasses
import textwrap

import numpy as np
import pytest

import hetero as ht
from tests.gradients.oracle import check_gradient, numbers, taped
from tests.helpers import define, need_float64

N, M = 16, 6

# Each runs for i in range(N). `out` and `x` are N by M, `v` has N elements and `w` has M.
BODIES = {
    "sum": """
        t = 0.0
        for k in range(m):
            t += x[i, k] * w[k] ** 2
        out[i, 0] = t * v[i]
    """,
    "running_product": """
        t = v[i]
        for k in range(m):
            t *= x[i, k] + w[k]
            out[i, k] = t
    """,
    "while_of_any_length": """
        t, count = v[i], 0
        while t < 40 and count < 3 * i:
            t = t * 1.1 + math.sin(t * w[count % m]) / 8
            count += 1
        out[i, 0] = t
    """,
    "thousands_of_rounds": """
        a, b = v[i], x[i, 0]
        for k in range(i * 333):
            a, b = a + 1e-3 * b * w[0], b - 1e-3 * math.sin(a)
        out[i, 0], out[i, 1] = a, b
    """,
    "break_continue_else": """
        t = v[i]
        for k in range(m - 1, -1, -2):
            if x[i, k] > 1.1:
                break
            if x[i, k] < 0.5:
                continue
            t = t * t * x[i, k]
        else:
            t = math.exp(t)
        out[i, 1] = t
    """,
    "nested_loops_with_a_return": """
        t = v[i]
        for j in range(i):
            for k in range(0, m, 1 + i % 3):
                t = math.tanh(t * w[k] + x[j, k])
                if t > 0.985:
                    out[i, 0] = t * v[j]
                    return
        out[i, 1] = t
    """,
    "last_value": """
        t = v[i]
        for k in range(i % m):
            t = x[i, k] * w[k]
        out[i, 0] = t
    """,
    "extremes": """
        best, least = -math.inf, v[i]
        for k in range(m):
            best, least = max(best, x[i, k] * w[k]), np.minimum(least, x[i, k])
            out[i, k] = best if k == 2 else 0
        out[i, 0] = best * least + x[i].max()
    """,
    "softmax": """
        e = np.exp(x[i] - x[i].max())
        out[i] = e / e.sum() * w
    """,
    "layer_norm": """
        out[i] = (x[i] - x[i].mean()) / np.sqrt(x[i].var() + 1e-5) * w + v[i]
    """,
    "all_pairs": """
        t = 0.0
        for j in range(len(v)):
            if j != i:
                d = x[j, :3] - x[i, :3]
                t += v[j] * d[0] / (d @ d + 0.1) ** 1.5
        out[i, 0] = t
    """,
    "helpers_and_views": """
        def norm(row):
            return math.sqrt(sum(each * each for each in row))
        out[i, ::2] = x[i, 1::2] * norm(x[:, i % m]) + w[::-2]
    """,
    "edges": """
        n = len(v)
        out[i, 0] = v[i - 1] * v[(i + 2) % n] * v[max(i - 3, 0)] + v[min(i + 1, n - 1)] ** 2
        out[i, 1] = v[i + 1 if i < n - 1 else i - 1] * x[n - 1 - i, -1] * x[0, i % m]
    """,
    "convolution": """
        for k in range(m):
            if 0 <= i + k - 2 < len(v):
                out[i, 0] += w[k] * v[i + k - 2]
    """,
    "window": """
        for j in range(max(i - 2, 0), min(i + 3, len(v))):
            out[i, 2] -= v[j] ** 2
    """,
    "row_and_column": """
        if i < m:
            out[i, 0] = x[i, 0] * x[0, i] * x[i, i]
    """,
    "gathers": """
        out[i, 0] = x[int(v[i] * 7), int(v[i] * 100) % m] * v[i * 5 % 7]
    """,
    "atomic_adds": """
        for k in range(m):
            ht.atomic_add(out, (int(v[i] * 3), k), x[i, k] * v[i])
    """,
    "scatter": """
        out[i * 5 % len(v), 0] = v[i] ** 2
    """,
    "same_store_by_all": """
        out[0, 0] = v[0] * w[1] + 0 * i
    """,
    "stored_twice": """
        out[i, 0] = v[i] ** 3
        out[i, int(v[i] * 2)] = x[i, 1] ** 2
    """,
    "in_place": """
        v[i] = v[i] * v[i]
        x[i] *= x[i] + v[i]
        out[i] = x[i] * out[i]
    """,
    "recurrence_in_memory": """
        for k in range(1, m):
            x[i, k] = x[i, k - 1] * x[i, k] + w[k]
        for k in range(m - 2, -1, -1):
            out[i, k] = np.sin(out[i, k + 1]) * x[i, k]
    """,
    "time_steps_in_memory": """
        for _ in range(i * 9):
            v[i] = math.cos(v[i]) * w[0]
        out[i, 0] *= v[i]
    """,
    "private_array": """
        p = ht.private_array(8, np.float64)
        for k in range(8):
            p[k] = v[i] + k
        for k in range(i + m):
            p[k * 3 % 8] *= math.sin(p[k % 8] * w[k % m])
        out[i, 0] = p[i % 8] + p.sum()
    """,
    "small_table": """
        table = np.array([v[i], v[i] ** 2, w[0] * v[i]])
        table[i % 3] *= 2
        out[i, 0] = table[(i + 1) % 3] * table[int(v[i] * 2)]
    """,
    "sorting": """
        out[i, :4] = np.sort(x[i, :4]) * w[:4]
    """,
    "median_and_running_product": """
        out[i, 5] = np.median(x[i, :5]) + np.cumprod(x[i, :3])[-1]
    """,
    "complex_numbers": """
        z = complex(v[i], x[i, 0])
        for k in range(i % 4):
            z = z * z / (z + w[k])
        out[i, 0], out[i, 1] = abs(z), np.exp(z).imag
    """,
}
SQUARE = "a = x[i, :3] * np.eye(3) * 3 + x[i % 13 : i % 13 + 3, 1:4]\n"
MATRICES = {
    "solve": "out[i, :3] = np.linalg.solve(a, w[:3]) + np.linalg.inv(a)[1] * np.linalg.det(a)",
    "det": "out[i, 0] = np.linalg.det(x[i % 12 : i % 12 + 4, :4]) + np.linalg.det(a[:2, :2])",
    "cholesky": "out[i, :3] = np.linalg.cholesky(a @ a.T) @ w[:3]",
    "eigh": "s, q = np.linalg.eigh(a)\nout[i, :3] = s * q[0] * q[1] + np.linalg.eigvalsh(a, 'U')",
    "svd": "u, s, vt = np.linalg.svd(a)\nout[i, :3] = s * u[0] * vt[:, 1] + (u @ vt)[2]",
    "tall_svd": "u, s, vt = np.linalg.svd(a[:, :2])\nout[i, :3] = u[:, 2]**2 + u[:, 0] * vt[0, 1]",
    "wide_svd": "out[i, :3] = np.linalg.pinv(a[:2]) @ np.linalg.svdvals(a[1:])",
}
BODIES |= {name: SQUARE + text for name, text in MATRICES.items()}

IN_GROUPS = {
    "neighbours": """
        tile = ht.local_array(8, np.float64)
        tile[k] = v[i] ** 2
        ht.barrier()
        out[i, 0] = tile[(k + 1) % 8] * tile[0] * w[0]
    """,
    "tiles": """
        tile, t = ht.local_array(8, np.float64), 0.0
        for start in range(0, len(v), 8):
            tile[k] = v[start + k] * w[1]
            ht.barrier()
            for j in range(8):
                t += math.sin(tile[j] * x[i, j % m])
            ht.barrier()
        out[i, 0] = t
    """,
    "tree_of_products": """
        tile, distance = ht.local_array(8, np.float64), m - 2
        tile[k] = v[i]
        while distance > 0:
            ht.barrier()
            if k < distance:
                tile[k] *= tile[k + distance]
            distance //= 2
        if k == 0:
            out[ht.group_id(), 0] = tile[0]
    """,
    "until_the_group_agrees": """
        shared = ht.local_array(1, np.float64)
        t = v[i]
        while True:
            if k == 3:
                shared[0] = t
            ht.barrier()
            first = shared[0]
            ht.barrier()
            if first > 3:
                break
            if first > 1:
                t += ht.group_sum(t) / 50
            t *= 1 + first / 4
        out[i, 0] = t
    """,
    "operations": """
        t = v[i] * w[2]
        out[i, 0] = t / ht.group_sum(t) + ht.group_scan(t * t) * ht.group_max(t) / ht.group_min(t)
    """,
    "local_atomics": """
        bins = ht.local_array(8, np.float64)
        bins[k] = w[0]
        ht.barrier()
        ht.atomic_add(bins, int(v[i] * 3), v[i] ** 2)
        ht.barrier()
        out[i, 0] = bins[k] ** 2
    """,
    "through_global_memory": """
        v[i] = v[i] ** 2
        ht.barrier()
        out[i, 0] = v[i - k + (k + 3) % 8] * v[i]
    """,
}


def kernel_of(body, **options):
    start = "def case(out, x, v, w, m):\n    i = ht.global_id()\n"
    start += "    k = ht.local_id()\n" * ("group" in options)
    return ht.kernel(**options)(define(start + textwrap.indent(textwrap.dedent(body), "    ")))


def check_kernel(kernel, **options):
    def run(out, x, v, w):
        kernel[N](out, x, v, w, M)
        return out + x * v[:, None]

    check_gradient(run, numbers(N, M), numbers(N, M, seed=1), numbers(N), numbers(M), **options)


@pytest.mark.parametrize("name", BODIES)
def test_kernel(hetero_device, name):
    check_kernel(kernel_of(BODIES[name]))


@pytest.mark.parametrize("name", IN_GROUPS)
def test_kernel_with_groups(hetero_device, name):
    check_kernel(kernel_of(IN_GROUPS[name], group=8))


# Large enough for schedules, and for gradients that are set whole and not added to zeros.
LARGE = {
    "edges": "out[i, j] = u[i - 1, j] * u[min(i + 3, n - 1), (j + 1) % m] * k[i, max(j - 2, 0)]",
    "far_edges": "out[i, j] = u[(i + 40) % n, j] * k[i, (j + shift) % m] + k[i % 7, j]",
    "a_part": "if i < n - 1: out[i, j] = u[i, j] * k[i + 1, j]",
    "product": "out[i, j] = sum(u[i, p] * k[j, p] for p in range(m)) if j < n else 0",
    "rows": "if j == 0: out[i] = u[i] * k[i] / u[i].sum()",
    "few_elements": "if j < 2: out[i, j] = u[i, j] * u[i, j + 1] * k[0, 0]",
}


@pytest.mark.parametrize("name", LARGE)
def test_large_launch(hetero_device, name):
    start = "def case(out, u, k, shift):\n    (i, j), (n, m) = ht.global_id(), u.shape\n    "
    kernel = ht.kernel(define(start + LARGE[name]))

    def run(u, k):
        kernel[u.shape](out := ht.zeros(u.shape), u, k, 3)
        kernel[u.shape](other := ht.zeros(u.shape), out, k, 5)
        return other

    check_gradient(run, numbers(130, 150), numbers(130, 150, seed=1))


def gradient_of(expression, values):
    need_float64(np.asarray(values).dtype)
    body = f"def one(out, a):\n    i = ht.global_id()\n    x = a[i]\n    out[i] = {expression}"
    kernel = ht.kernel(define(body))

    def run(a):
        out = ht.zeros(a.shape, a.dtype)
        kernel[len(a)](out, a)
        return out

    return taped(run, [np.asarray(values)], 1)[1][0]


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        ("math.sqrt(x) if x > 0 else 0", [-1, 0, 4], [0, 0, 0.25]),
        ("np.where(x > 0, x * np.log(x), x)", [-1, 0, 1], [1, 1, 1]),
        ("np.where(x == x, x * x, 0)", [np.nan, 3, 0], [0, 6, 0]),
        ("np.where(x == 0, 1, np.sin(x) / x)", [0, 0, 0], [0, 0, 0]),
        ("max(x, 2 * x) + abs(x)", [-1, 1, 3], [0, 3, 3]),
        ("x * ht.stop_gradient(x) + ht.stop_gradient(a[:2] * x).sum()", [2, 3, 4], [2, 3, 4]),
        ("math.prod(a) * (i == 0)", [2, 0, 5], [0, 10, 0]),
        ("np.float32(x) * np.float16(x)", [2, 3, 0.5], [4, 6, 1]),
    ],
)
def test_kinks_and_sides_that_are_not_taken(hetero_device, expression, values, expected):
    np.testing.assert_array_equal(gradient_of(expression, np.float32(values)), expected)


def at_matrix(text, matrix):
    kernel = ht.kernel(define(f"def f(out, a):\n    {text}".replace("; ", "\n    ")))

    def run(a):
        out = ht.zeros((3, 3))
        kernel[1](out, a.reshape(3, 3))
        return out

    return check_gradient(run, np.float64(matrix).ravel(), step=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "u, s, vt = np.linalg.svd(a[:3, :3]); out[:3, :3] = u @ vt",
        "u, s, vt = np.linalg.svd(a[:3, :3]); out[:3, :3] = u * np.log(s) @ vt * s.prod()",
        "u, s, vt = np.linalg.svd(a[:3, :2] - np.eye(3, 2), False); out[:3, :2] = u * s @ vt",
        "s, q = np.linalg.eigh(a[:3, :3] - np.eye(3)); out[:3, :3] = q * np.exp(s) @ q.T",
    ],
)
def test_functions_of_a_matrix_have_their_gradients_at_repeated_values(hetero_device, text):
    at_matrix(text, np.eye(3))
    at_matrix(text, [[0, 2, 0], [2, 0, 0], [0, 0, 1]])


def test_the_determinant_of_a_singular_matrix(hetero_device):
    (gradient,) = at_matrix(
        "out[0, 0] = np.linalg.det(a[:3, :3])", [[0, 1, 2], [0, 3, 4], [0, 5, 7]]
    )
    assert gradient[::3].all()


@dataclasses.dataclass
class Spring:
    stiffness: ht.Array
    rest: float


@ht.kernel
def pull(particles, spring, dt):
    i = ht.global_id()
    p = particles[i]
    p["v"] -= dt * spring.stiffness * (p["x"] - spring.rest) / p["mass"] * p["kind"]
    p["x"] += dt * p["v"] * p["v"]


@pytest.mark.parametrize("layout", ["aos", "soa", "aosoa"])
def test_records_and_dataclasses(hetero_device, layout):
    dtype = np.dtype([("kind", "i4"), ("x", "f8", 2), ("v", "f8", 2), ("mass", "f8")], align=True)

    def simulate(particles, stiffness):
        for _ in range(3):
            pull[len(particles)](particles, Spring(stiffness, 0.5), 0.1)
            particles = particles.copy()
        return particles["x"] * particles["mass"][:, None]

    def run(x, mass, stiffness):
        particles = ht.array(np.ones(40, dtype), layout=layout)
        particles["x"], particles["mass"] = x, mass
        return simulate(particles.with_layout(layout), stiffness)

    x, mass, stiffness = numbers(40, 2), numbers(40), np.array(1.5)
    check_gradient(run, x, mass, stiffness)

    records = np.ones(40, dtype)
    records["x"], records["mass"] = x, mass
    particles, spring = ht.array(records, layout=layout), ht.array(stiffness)
    with ht.tape() as tape:
        result = simulate(particles, spring)
    whole = tape.gradient(result, particles, 1)
    by_x, by_mass, _ = taped(run, [x, mass, stiffness], 1)[1]
    assert (whole.dtype, whole.layout) == (dtype, layout) and not whole.numpy()["kind"].any()
    np.testing.assert_allclose(whole.numpy()["x"], by_x)
    np.testing.assert_allclose(tape.gradient(result, particles["mass"], 1).numpy(), by_mass)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision(hetero_device, name):
    dtype = np.dtype(name if name == "float16" else pytest.importorskip("ml_dtypes").bfloat16)
    values = np.array([0.5, 2, -3, 1], dtype)
    assert gradient_of("x * x + a[0]", values).tolist() == [5, 4, -6, 2]
    _, (gradient,) = taped(lambda a: (a[::2].copy() * a[1::2]).copy().sum(), [values])
    assert gradient.dtype == dtype and gradient.tolist() == [2, 0.5, 1, -3]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("ht.atomic_max(out, (0, 0), v[i])", "only ht.atomic_add"),
        ("out[ht.atomic_add(counts, 0, 1), 0] = v[i]", "order of the work-items"),
        ("out[i, 1] = ht.atomic_add(out, (0, 0), v[i])", "order of the work-items"),
    ],
)
def test_what_has_no_adjoint_is_an_error_that_names_the_line(hetero_device, line, reason):
    kernel = ht.kernel(define(f"def f(out, v, counts):\n    i = ht.global_id()\n    {line}"))
    out, v, other = (ht.zeros(shape, np.float32) for shape in ((N, 2), N, N))
    with ht.tape() as tape:
        kernel[N](out, v, ht.zeros(1, np.int32))
        loss, unrelated = out.sum() + other.sum(), (v * 2).sum()
    with pytest.raises(ht.Error, match=reason) as caught:
        tape.gradient(loss, v)
    assert line in str(caught.value) and "kernel[N](out, v" in str(caught.value)
    assert tape.gradient(unrelated, v).tolist() == [2] * N
    assert tape.gradient(loss, other).tolist() == [1] * N
