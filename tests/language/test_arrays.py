"""NumPy's functions inside a kernel give NumPy's values, shapes and types."""

import numpy as np
import pytest

import hetero as ht
from tests import oracle
from tests.conformance.harness import assert_like_python, values
from tests.helpers import define, need_float64

N, ROOM = 7, 80

# `v` and `w` are vectors, `m` is a matrix, `row` has 24 elements, `window` is cut short at the
# ends, and `block` is 24 by 3. One kernel computes all the lines of a group.
GROUPS = {
    "creation": """
        np.zeros((2, 3)); np.ones(3, np.int8); np.full(2, v[0]); np.eye(2, 3, 1); np.identity(2)
        np.zeros_like(m); np.full_like(v, 2); np.array([[i, 1], [2.5, v[0]]]); np.asarray(v)
        np.arange(4) * i; np.linspace(0, i, 5); np.diag(v); np.diag(m); np.ones(len(row))
        v.astype(np.int16); np.triu(m); np.tril(m, -1); np.float32((i, 2)); np.array(range(3))
    """,
    "shapes": """
        m.T; m.reshape(-1); row.reshape(4, 6).T; m.ravel()[::2]; m.flatten(); m[:, None, 1]
        m[::-1, 1:]; m[[2, 0]]; m[i % 3]; row[[i, -1]]; np.stack((v, w), axis=1); np.flip(m, 0)
        np.concatenate((v, row)); np.vstack((v, m)); np.hstack((v, 1)); np.roll(v, i); m.diagonal()
        np.column_stack((v, w)); np.expand_dims(v, 0); np.swapaxes(block, 0, 1); np.diff(row)
        np.tile(v, (2, 1)); np.repeat(m, 2, axis=1); np.meshgrid(v, w[:2])[1]; np.append(v, w)
        m.take(1, axis=1); np.flipud(m); np.fliplr(m); m.flat[i]; np.ascontiguousarray(m.T)
    """,
    "elementwise": """
        v * m + 1; v[:, None] - w; np.maximum(m, v); abs(row) // 2; np.clip(window, -2, 3); -m
        np.where(m > 0, m, v); (row > 0) & (row < 5); np.sqrt(abs(block)); np.isclose(v, w)
        window * window[::-1]; block * v; np.round(m / 3, 1); divmod(v, 3)[1]; v ** 2; v == w
        np.select([v > 0, v < -3], [v, w], 0); np.nan_to_num(v / (w // 5)) > 9; np.polyval(v, w)
    """,
    "reductions": """
        m.sum(); m.sum(0); np.sum(m, axis=1, keepdims=True); v.prod(); m.max(1); np.argmin(m)
        m.mean(); m.std(0); np.var(v, ddof=1); (m > 0).any(0); np.all(v); np.ptp(m); m.trace()
        np.count_nonzero(m); np.cumsum(v); np.average(v, weights=abs(w) + 1); np.allclose(v, w)
        m.cumprod(1); np.average(m, 0, abs(v) + 1); np.trapezoid(v); np.nanstd(m, axis=0)
        sum(m[k] for k in range(3) if k != i); (m[:1] @ v[:, None]).item() * v * int(m.item(4))
    """,
    "long reductions": """
        row.sum(); row.mean(); row.std(); row.min(); row.argmax(); block.sum(0); block.max(1)
        (row > 3).sum(); np.array_equal(row, row[::-1]); row.cumsum(); np.nanmax(row)
        window.sum(); window.mean(); window.max(); window.argmin(); np.nanmean(row); row[i:].var()
    """,
    "products": """
        m @ m; m @ v; v @ m; v @ w; np.dot(m, m.T); np.outer(v, w); np.cross(v, w); np.inner(v, w)
        row @ block; block @ v; block.T @ block; row @ row; np.vdot(v, w); window @ window
        np.linalg.norm(v); np.linalg.norm(row, 1); np.linalg.norm(m, np.inf)
        np.linalg.norm(m, axis=0); np.linalg.matrix_power(m, 3); np.vecdot(m, v)
        np.einsum("i,ij,j", v, m, w); np.einsum("ki,kj->ji", block, block); np.einsum("ii", m)
    """,
    "masks": """
        row[row > 0].mean(); m[m > 0]; m[v > 0].sum(); np.median(row[row > -3]); np.nanmedian(v)
        m[m < 5].max(); block[block != 0].min(); v[v > 0].prod(); len(row[row > i])
        row[row > 0].std(); row[row < 0].argmax(); sum(row[row > 0]); m[m > 0].sum(keepdims=True)
        np.where(row > 0)[0]; np.nonzero(m > 0)[1]; np.unravel_index(m.argmax(), m.shape)
    """,
    "order": """
        np.sort(v); np.sort(m, axis=0); np.argsort(v, stable=True); np.sort(window); np.median(v)
        np.median(m, axis=1); np.median(window); np.median(row); np.searchsorted(steps, v)
        np.searchsorted(steps, i, side="right"); np.digitize(v, steps); np.percentile(v, 30)
        np.median(block); np.median(block[i:]); np.argsort(block.ravel(), stable=True)
        np.interp(v / 2, steps, row[:5])
    """,
}
TEXT = """
def note(out, kinds, result):
    result = np.asarray(result)
    out[: result.size] = result.ravel()
    kinds[0], kinds[1] = result.dtype.itemsize, ("b", "i", "u", "f").index(result.dtype.kind)
    for axis, length in enumerate(result.shape):
        kinds[2 + axis] = length

def compute(out, kinds, vectors, matrices, rows, blocks, steps):
    i = ht.global_id()
    v, w, m, row, block = vectors[i], vectors[i - 1], matrices[i], rows[i], blocks[i]
    window = row[max(4 * i - 2, 0) : 4 * i + 3]
"""


def check_group(lines, dtype):
    calls = [f"    note(out[i, {k}], kinds[i, {k}], {line})\n" for k, line in enumerate(lines)]
    function = define(TEXT + "".join(calls))
    shapes = (N, 3), (N, 3, 3), (N, 24), (N, 24, 3)
    given = [values(np.int8, each, -9, 9, seed).astype(dtype) for seed, each in enumerate(shapes)]
    given.append(np.array([-5, -1, 0, 2, 6], dtype))
    out, wanted = np.zeros((2, N, len(lines), ROOM))
    kinds, wanted_kinds = np.zeros((2, N, len(lines), 5), int)
    oracle.run_unchanged(function, (N,), wanted, wanted_kinds, *given)
    ht.kernel(function)[N](out, kinds, *given)
    for k, line in enumerate(lines):
        np.testing.assert_array_equal(kinds[:, k], wanted_kinds[:, k], line)
        np.testing.assert_allclose(out[:, k], wanted[:, k], 1e-5, 1e-6, err_msg=line)


@pytest.mark.parametrize("group", GROUPS)
def test_numpys_results(hetero_device, group):
    need_float64()
    lines = [each.strip() for each in GROUPS[group].strip().replace("\n", ";").split(";")]
    check_group(lines, np.int32 if hetero_device.backend == "opencl" else np.float32)


def test_writes_and_views_of_a_work_items_own_arrays(hetero_device):
    def edit(out, a, n):
        i = ht.global_id()
        m, counts = np.zeros((3, 3), np.float32), np.zeros(n, np.int32)
        row, same = m[1], m
        row += a[i, :3]
        same[i % 3, 0] = 5
        m[m < 0] = -1
        m[[0, 2], 1] = 7, 8
        np.fill_diagonal(m[1:], m[0].tolist()[1:])
        for x in a[i]:
            counts[int(x) % n] += 1
        own = a[i].copy()
        own[1:] = own[:-1]
        own[:5].sort()
        own[20:].fill(2)
        out[i] = np.concatenate((m.ravel(), own, counts[:3], row))

    for n in (4, 100):
        out = np.zeros((N, 39), np.float32)
        assert_like_python(edit, (N,), out, values(np.float32, (N, 24)), n)


def test_a_result_keeps_the_values_that_its_operands_had(hetero_device):
    def shuffle(out, a):
        i = ht.global_id()
        doubled, high = a[i] * 2, a[i][a[i] > 0]
        a[i] = a[i, ::-1]
        a[i, 1:] += a[i, :-1]
        out[i] = doubled - a[i] + high.sum()

    assert_like_python(shuffle, (N,), *values(np.int32, (2, N, 30)))


def test_an_iterator_sees_writes_to_its_array(hetero_device):
    def twice(values):
        yield from values
        yield values[0]

    def sieve(out):
        is_prime, v, w = np.arange(10) > 1, np.ones(3, int), np.ones(3, int)
        for p, is_it in enumerate(is_prime):
            if is_it:
                out[0] += p
                is_prime[2 * p :: p] = False
        late, later, items = (2 * x for x in v), twice(w), [1, 2]
        same = items
        v += 1
        w[0] = 5
        items *= 2
        out[1:] = sum(late), sum(later), len(same)

    assert_like_python(sieve, (1,), np.zeros(4, int))


def test_a_short_row_is_not_given_the_room_of_a_long_one(hetero_device):
    @ht.kernel
    def spread(out, a):
        out[0] = np.sort(a)[0] + np.sort(-a)[0] + np.sort(a * a)[0]

    need_float64()
    with pytest.raises(ht.DeviceError, match="private arrays"):
        spread[1](out := np.zeros(1), np.ones(4096))
    spread[1](out, np.ones(70))
    assert out[0] == 1


def test_narrow_integers_do_not_wrap_where_numpy_widens_them(hetero_device):
    def summarise(out, a):
        i = ht.global_id()
        out[i, :3] = np.linspace(a[i, 0], a[i, 1], 3)
        out[i, 3:] = np.average(a[i], weights=a[i]), a[i].mean(), a[i].std(), np.median(a[i, :4])

    a = values(np.uint8, (N, 30), high=256)
    assert_like_python(summarise, (N,), np.zeros((N, 7), np.float32), a, rtol=1e-5)


def test_a_long_sum_stays_accurate(hetero_device):
    def summarise(out, frames):
        frame = frames[ht.global_id()]
        out[ht.global_id()] = frame.mean(), frame.std(), frame[frame > 1000].mean()

    need_float64()
    for side in (20, 1000):
        frames = values(np.float32, (2, side, side), 999, 1001)
        assert_like_python(summarise, (2,), np.zeros((2, 3), np.float32), frames, rtol=1e-4)


def test_a_costly_array_is_computed_once_if_a_loop_reuses_it():
    def correlate(out, a, lags):
        e = np.exp(a[ht.global_id()])
        for lag in range(lags):
            out[ht.global_id(), lag] = e[lag:] @ e[: len(e) - lag]

    arguments = np.zeros((N, 9)), values(float, (N, 99), -1, 1), 9
    assert_like_python(correlate, (N,), *arguments)
    source = ht.kernel(correlate)[N].source(*arguments, backend="cuda")
    assert source.count("exp_float64") == 1


def test_a_name_is_a_view_on_one_path_and_a_value_on_another(hetero_device):
    def either(out, a):
        i = ht.global_id()
        row = a[i]
        if i % 2:
            row = row - row.min()
        for _ in range(i):
            row = row * 2 + 1
        out[i] = row
        first = np.zeros(3, np.int32)
        for k in range(i):
            fresh = np.zeros(3, np.int32)
            if k == 0:
                first = fresh
            fresh[1] = 5 + k
        out[i, :3] += first

    for length in (3, 30):
        assert_like_python(either, (N,), *values(np.int32, (2, N, length)))


def test_nan_and_empty_windows(hetero_device):
    def summarise(out, a, count):
        i = ht.global_id()
        row = a[i, :count]
        out[i] = row.max(), row.argmin(), np.median(row), np.sort(row)[0], np.nansum(row)

    a = values(np.float32, (N, 20))
    a[::2, 3] = np.nan
    assert_like_python(summarise, (N,), np.zeros((N, 5), np.float32), a, 9, rtol=1e-5)
    with pytest.raises(ValueError, match="empty array has no max"):
        ht.kernel(summarise)[N](np.zeros((N, 5), np.float32), a, 0)


def test_lengths_that_do_not_match_are_an_error(hetero_device):
    @ht.kernel
    def dot(out, a, b):
        out[ht.global_id()] = a[ht.global_id()] @ b

    with pytest.raises(ValueError, match=r"lengths 3[01] and 3[01] do not match"):
        dot[2](*(np.ones(each, np.float32) for each in (2, (2, 30), 31)))


def test_a_private_array_sized_by_an_argument_and_atomics_on_rows(hetero_device):
    def tally(totals, a, n):
        i = ht.global_id()
        counts, own = ht.private_array(n, np.int32), ht.private_array(a.shape[1:], np.int32)
        counts[:], own[:] = 0, a[i]
        for x in own:
            counts[x % n] += 1
        ht.atomic_add(totals, i % 2, counts)

    for n in (3, 20):
        assert_like_python(tally, (N,), np.zeros((2, n), np.int32), values(np.int32, (N, 9)), n)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("a[i, a[i] > 0].sum()", "np.where"),
        ("np.linalg.det(a[:9, :9])", "up to 8 by 8"),
        ("np.linalg.eig(a[:3, :3])", "np.linalg.eigh"),
        ("np.linalg.inv(a[:2, :3])", "square matrix"),
        ("np.einsum('...i,i', a[i], a[i])", "a letter for each axis"),
        ("np.median(a[i])", "at most 4,096 elements"),
        ("(a[i, :3] + a[i, :4])[0]", "3 and 4 elements"),
        ("np.eye(3) @ np.ones(2)", r"\(3, 3\) and \(2,\)"),
        ("np.einsum('ii->i', a[:3, :3]).fill(0)", "cannot be written"),
        ("a[i].compress()", "Arrays have"),
        ("a[i].sum(axis=1)", "no axis 1"),
        ("1 if a[i, :3] > 0 else 2", "any"),
    ],
)
def test_what_is_refused_says_what_to_write(line, advice):
    kernel = ht.kernel(define(f"def f(out, a):\n    i = ht.global_id()\n    out[i] = {line}\n"))
    with pytest.raises(ht.CompileError, match=advice):
        kernel[2](np.zeros(2), np.zeros((9, 5000)))


def test_windows_of_any_radius_and_slices_with_odd_ends(hetero_device):
    def slide(out, a, weights, r):
        i = ht.global_id()
        out[i, :2] = a[max(i - r, 0) : i + r + 1].max(), a[i - 5 : i + r].sum()
        out[i, 2] = a[i - 45 : i - 45 + len(weights)] @ weights if i < 20 else a[i + 9 :].sum()

    for r in (0, 2, 200):
        arguments = np.zeros((50, 3), np.int32), values(np.int32, 50), values(np.int32, 20), r
        assert_like_python(slide, (50,), *arguments)


@pytest.mark.parametrize("radius", ["1", "5", "r"])
def test_the_loops_at_the_edges_do_not_decide_a_windows_schedule(radius):
    window = f"a[max(y - {radius}, 0) : y + {radius} + 1, max(x - {radius}, 0) : x + {radius} + 1]"
    text = f"def f(out, a, r):\n    y, x = ht.global_id()\n    out[y, x] = {window}.mean()\n"
    launch, arguments = ht.kernel(define(text))[512, 512], (*np.ones((2, 512, 512), "f4"), 3)
    with ht.device("cpu"):
        assert "work-items in SIMD lanes" in str(launch.explain(*arguments))
    assert "barrier" not in launch.source(*arguments, backend="cuda")
