"""Each function gives NumPy's values, types and errors. `comparing.py` has the operands."""

import re
import warnings

import numpy
import pytest

import hetero as ht
import hetero.numpy as np
from hetero.arrays.array import LATE_METHODS
from tests.expressions.comparing import assert_same, check, host_arrays, outcome
from tests.helpers import ROOT, python, script

CASES = """
m + v * 2 - m / (1 + v**2)
f * 0.1 + u, i / 2, u + 200, i // 2 % 3, b + b, b * 1.5, h * 2, h + f, z * f, 2 - s
-i, +m, abs(z), ~u, ~b, i << 2, u >> i % 8, i & u | 3 ^ i, divmod(i, 4), divmod(m, 0.3)
m ** 2, abs(m) ** 0.5, m ** -1, m ** 3, 2 ** m, i ** 2, u ** 3, z ** 2, abs(f) ** f
m < v, i >= u, u == 300, u > -1, i != 2**70, z == z[0], m == None
numpy.sqrt(abs(m)), numpy.float32(2) * f, numpy.arange(7) + i, m * [1, 2, 3, 4, 5, 6, 7]
np.sqrt(2.0), np.add(1, 2), np.add(u, u, dtype="i2"), np.modf(m), np.frexp(m)
m += v; i *= 2; u -= 7; f /= m; b ^= True; m, i, u, f, b
m[1:] += m[:-1]; v[::-1] = v * 2; q[...] = q.T + 1; t[:, 0] -= t[:, 1]; m
x = m * 2; x += v; x /= x.sum(1, keepdims=True); x
np.multiply(m, m, m), np.add(v, 1, out=f), np.sqrt(w, out=w, where=w > 0)
f[...] = v * 3; i[...] = m * 5; z[...] = m + 1; z.real = 2; z.imag[0] = v; z
np.add.outer(v, w), np.maximum.reduce(m), np.add.accumulate(i, 1), np.bitwise_or.reduce(u, None)
np.add.at(v, k, 1.5); np.maximum.at(i, (k, k), 5); np.subtract.at(m, k, w); v
q @= q; q
np.where(b, m, 0), np.where(i, 1, 2.5), np.where(b), np.select([m > 1, m > 0], [m, f], -1)
np.clip(m, -0.5, v), u.clip(-5, 100), np.clip(n, None, 2), np.clip(i, 0.5, 3)
m.round(2), np.round(i, -1), np.around(z * 10), np.fix(m * 3), np.sinc(i), np.angle(z, True)
np.nan_to_num(n), np.isposinf(n), np.isneginf(n), np.isreal(z), np.iscomplex(m)
np.isclose(n, n + 1e-9), bool(np.allclose(n, n, equal_nan=True)), bool(np.array_equal(i, i * 1))
np.diff(m), np.diff(i, 2, 0), np.diff(b), np.diff(v, prepend=0, append=w)
np.gradient(m, 0.5), np.gradient(v, np.cumsum(abs(w))), np.trapezoid(m, v), np.polyval([1, 2, 3], m)
np.copyto(m, v, where=b); m
m.sum(), m.sum(0), t.sum((0, 2), keepdims=True), u.sum(), b.sum(1), h.sum(), z.sum(-1), s.sum()
i.prod(0), m.sum(dtype="f4"), m.sum(where=b, initial=1), e.sum(0), e.prod(), e.sum(1)
m.max(), n.max(1), np.amin(i, 0), np.amax(b), z.max(), np.min(m, where=b, initial=9), np.ptp(m, 0)
m.any(), (m > 1).all(0), np.any(i, 1), np.count_nonzero(i), np.count_nonzero(b, 1), e.all(), 3 in k
m.mean(), u.mean(0), h.mean(), z.mean(1), m.mean(1, where=b), f.mean(dtype="f8")
m.std(), f.var(0, ddof=1), z.var(), np.std(i, 1, keepdims=True), np.var(t, (0, 1))
np.average(m, 1, abs(v)), np.average(i), np.average(m, weights=u, returned=True)
np.nansum(n), np.nanprod(n, 0), np.nanmax(n, 1), np.nanmin(n), np.nanmean(n, 0)
np.nanvar(n[1:], 1), np.nanstd(n[1:])
m.argmax(), n.argmax(1), np.argmin(n, 0, keepdims=True), u.argmin(1), b.argmax(), long.argmin()
long.sum(), long.astype("f4").mean(), long[:-11].reshape(40, 500)[1:, 2:].sum(), long @ long
m - m.mean(1, keepdims=True), (m - m.mean(0)) / m.std(0), m / m.sum(), v - v.max()
m.cumsum(), i.cumsum(0), t.cumprod(1), np.cumsum(u, 1, "u1"), long.cumsum(), b.cumsum(), e.cumsum(0)
np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(v), np.trace(t), q.trace(1)
m @ v, v @ w, m.T @ m, k @ i, t @ t[0].T, t[:, None] @ t.mT, z @ z.T, b @ b.T, e.T @ e, h @ h.T
(2 * m) @ v + f @ w, np.dot(t, t.mT), np.dot(2, m), v.dot(w), np.inner(m, m), np.vdot(z, z)
np.outer(v, i), np.tensordot(t, t, ([0, 2], [0, 2])), np.vecdot(z, v), np.kron(q, i), np.matmul(q, q)
np.cross(m[:, :3], v[:3]), np.convolve(v, w[:4], "same"), np.correlate(v[:2], w, "full")
np.convolve(v[:4], w, "same"), np.correlate(z[0, :4], z[1], "same"), np.correlate(v, w)
np.einsum("ij,kj,k", m, m, m[:, 0]), np.einsum("ii", q), np.einsum("ii->i", q), np.einsum("ij->ji", m)
np.einsum("...j,...j->...", t, t), np.einsum("i,j->ji", v, w), np.einsum("ijk->j", t)
np.linalg.norm(m), np.linalg.norm(z, 1, 1), np.linalg.norm(m, np.inf), np.linalg.norm(i, 3, 0)
np.linalg.matrix_norm(t, ord=-1), np.linalg.vector_norm(t, axis=(0, 1), ord=0), np.linalg.trace(t)
np.linalg.matrix_power(q, 5), np.linalg.matrix_power(q, 0), np.linalg.multi_dot([v, m.T, m, w])
m[k], m[:, k], m[k, k], m[k[:, None], [0, 1]], m[[]], m[range(2)], v[k.astype("i1")], (m * 2)[k + 1]
t[[0, 1], :, [1, 2]], t[:, [0, 1], [1, 2]], t[0, :, [1, 2]], t[..., None, [[0], [4]]], t[[1], ..., 0]
m[b], m[b[:, 0]], m[:, v > 0], t[t[..., 0] > 0], m.T[b.T], z[b], h[b], m[True], s[s > 0], e[e > 0]
m[k] = v; i[:, k] = 7.9; v[k] = k; t[[0, 0], :, [1, 1]] = m[:2, :4]; m
m[b] = 0; i[b] = u[b]; f[b] *= 2; t[t[..., 0] > 0] = v[:5]; z.T[b.T] = m[b]; u[:, v > 0] = 1; m
v[k] += 1; w[k] = w[::-1][:5]; v
np.take(m, k, 1), m.take([30, 99], mode="clip"), np.take(v, -9, mode="wrap"), np.take(v, 2)
np.take_along_axis(m, m.argsort(), 1), np.compress([True, False, True], m, 0), np.extract(b, i)
np.put_along_axis(m, m.argmax(1, keepdims=True), 0, 1); np.fill_diagonal(q, 5); m
i.nonzero(), np.flatnonzero(b), np.argwhere(t > 1), np.unravel_index(m.argmax(), m.shape), m[np.ix_(k, k)]
np.zeros((2, 3), int), np.ones(3, "f4"), np.full((2, 7), v), np.full(2, 7), np.zeros_like(u), np.ones_like(z)
np.full_like(i, 2.7), np.empty(0), np.empty_like(e), np.ndarray((0, 2), "i1"), isinstance(m, np.ndarray)
np.arange(5), np.arange(9, 2, -3, "u1"), np.arange(0, 1, 0.1), np.arange(3, dtype="f4"), np.arange(0)
np.linspace(0, 1, 7), np.linspace(v, w, 3, False, axis=1), np.linspace(0, 9, 4, dtype=int), np.logspace(0, 2, 3)
np.eye(3, 4, 1), np.identity(2, int), np.tri(3), np.tril(t, -1), np.triu(i, 2), np.diag(v, -1), np.diag(m, 1)
np.meshgrid(v, k), np.meshgrid(v, k, w, indexing="ij", sparse=True), np.indices((2, 3))
np.mgrid[0:2, 1:4], np.ogrid[0:1:3j, :2], np.fromfunction(lambda y, x: y - x, (2, 3))
np.array([v, w]), np.array([[s, 1], [2, 3]]), np.asarray([1, 2], "u1"), np.array(i, float, ndmin=3)
np.copy(m.T), np.ascontiguousarray(m.T), np.asfortranarray(m).strides, np.asanyarray(v), np.astype(m, "i2")
m.astype(bool), u.astype("f2"), m.view("i8"), z.view("f8"), z.conj(), z.conjugate(), np.real(z), np.imag(m), i.tolist()
m.T.reshape(-1), m.reshape(7, 5, order="F"), m.T.ravel(), t.flatten("F"), np.reshape(m + 1, (35, 1)), m.itemsize
x = m.ravel(); x[0] = 9; y = m.flatten(); y[1] = 9; q.fill(3); w.shape = (1, 7); w
t.transpose(1, 0, 2), np.permute_dims(t, (2, 0, 1)), t.swapaxes(0, 2), np.moveaxis(t, 0, -1), np.rollaxis(t, 2)
np.flip(t), np.flip(s), np.fliplr(m), np.flipud(m), np.rot90(m), m[None].squeeze(), np.expand_dims(m, (0, 2))
np.split(v, [2, 5]), np.array_split(m, 3), np.hsplit(q, 2), np.vsplit(q, 2), np.dsplit(t, 5), np.unstack(t, axis=1)
np.broadcast_to(v, (2, 7)), np.broadcast_arrays(m, v), np.atleast_1d(s), np.atleast_2d(v, s), np.atleast_3d(m)
np.transpose(e), np.matrix_transpose(t), np.diagonal(t, 1), np.ravel(m), np.linalg.diagonal(t)
np.concatenate([m, f * 2, i]), np.concat((m, v), axis=None), np.stack([v + 1, w], 1), np.append(v, 3)
np.vstack([m, v]), np.hstack([v, s]), np.dstack([m, m]), np.column_stack([v, m.T]), np.delete(m, [0, 2], 1)
np.roll(m, 3), np.roll(t, (1, -7), (0, 2)) + t, np.roll(e, 1, 0), np.tile(v, (2, 2)), np.tile(m, 2)
m.repeat(2, 0), np.repeat(k, [1, 0, 2, 3, 1]), np.repeat(m, abs(k), 0), np.repeat(s, 3)
np.pad(m, 2), np.pad(i, ((1, 0), (2, 3)), constant_values=(4, 5)), np.pad(m, (1, 9), "edge")
np.pad(m, 11, "reflect"), np.pad(m, ((0, 0), (8, 15)), "symmetric"), np.pad(v, 9, "wrap"), np.pad(v[:1], 2, "reflect")
np.sort(m), np.sort(n, 0), np.sort(i, None), np.sort(z), np.sort(b), np.sort(h), np.sort(e), np.sort(n, stable=True)
np.argsort(n, kind="stable"), i.argsort(0, kind="stable"), np.lexsort((v, w > 0)), np.argsort(z)
m.sort(0); np.partition(v, 3)[3:4], np.argpartition(v, 3)[3:4]
np.searchsorted(np.sort(v), m), np.sort(k).searchsorted(3, "right"), np.searchsorted(v, 0.1, sorter=v.argsort())
np.digitize(m, [-1, 0, 1]), np.digitize(i, [3, 0], True), np.interp(m, np.sort(v), w, right=9), np.isin(i, k)
np.unique(i), np.unique(n), np.unique(i, True, True, True), np.unique(i % 2, axis=1), np.unique(e)
np.unique_all(k), np.unique_counts(k), np.unique_inverse(k), np.sort(np.unique_values(k))
np.union1d(i, k), np.intersect1d(i, k), np.setdiff1d(i, k)
np.bincount(abs(k)), np.bincount(u[0], v, 300), np.histogram(long, 50), np.histogram(f, 4, (-1, 1), True)
np.histogram(i, [-9, 0, 1, 8], weights=m), np.histogram(u, 255), np.histogram_bin_edges(v, 3)
np.histogram2d(long[1:], long[:-1], (3, 4)), np.histogram(e)
np.median(m), np.median(i, 1), np.median(t, (0, 1), keepdims=True), np.median(n, 1), np.median(f, 0)
np.percentile(m, [10, 50], 1), np.quantile(f, 0.3), np.quantile(i, 0.3, 0, method="nearest"), np.percentile(u, 100)
np.nanmedian(n, 1), np.nanquantile(n[1:], [0.2], 0), np.nanpercentile(n[1:], 40, method="midpoint")
np.cov(m), np.cov(v, w), np.cov(z, rowvar=False, bias=True), np.corrcoef(m), np.cov(v)
np.fft.fft(z), np.fft.ifft(z, 12, 0, "ortho"), np.fft.fft(f), np.fft.fft(i, 1), np.fft.fft2(t)
np.fft.rfft(m), np.fft.irfft(z), np.fft.irfft(z, 7), np.fft.hfft(z, norm="forward"), np.fft.ihfft(v)
np.fft.rfft(q, axis=0), np.fft.rfft(i, 34), np.fft.ihfft(f, 2), np.fft.irfft(z, 6, 0), np.fft.irfft(z, 2), np.fft.hfft(z, 5)
np.fft.fftn(t), np.fft.ifftn(t, (2, 5), (0, 2)), np.fft.irfftn(np.fft.rfftn(t)), np.fft.ifft2(z)
np.fft.irfft2(np.fft.rfft2(m), m.shape), np.fft.fftfreq(7, 0.1), np.fft.rfftfreq(6)
np.fft.fftshift(m), np.fft.ifftshift(t, 2)
x = m.sum(); y = x; x += 1; c = i.sum(); c += 0.5; alias = s; s += 1; x, y, c, alias, str(i.max()), m.item(1, 2), m.item(9)
np.einsum("ii->i", q)[:] = -1; np.divide.accumulate(u[0] + 1), np.add(m, 1, dtype=int, casting="unsafe")
m.T.ravel("K"), t.transpose(2, 0, 1).flatten("K"), m.T.flatten("A"), v[::2].ravel(), np.zeros(abs(k[2:]), int)
np.gradient(v[:3], np.array([9, 5, 0], "u1")), np.delete(v, (1, 2)), np.histogram(v, 3, np.array([0.0, 1]))
np.insert(v, 2, 9), np.insert(m, [1, 0, 1], [7, 8, 9], 1), np.insert(m, -1, v, 0), np.insert(v, 7, w)
np.block([[q, q], [m[:1, :4], np.ones((1, 4))]]), np.block([1, v]), np.r_[1, v, 0:3], np.c_[v, w]
np.geomspace(-1, -1000, 4), np.hanning(5), np.hamming(1), np.blackman(6), np.vander(v, 3), np.unwrap(m * 9, axis=0)
np.triu_indices(3, 1), np.tril_indices(2, 0, 3), np.diag_indices(2), np.ravel_multi_index((abs(k), abs(k)), (4, 5))
np.put(m, [0, -1, 9], [1, 2]); np.choose(abs(k) % 2, [k, 0.5]), np.lib.stride_tricks.sliding_window_view(m, 2, 0)
np.nanargmax(n, 1), np.nanargmin(n), np.nancumsum(n[1:]), np.nanmean(m, where=b), np.zeros_like(m, order="F").strides
np.result_type(u, 1.0), np.can_cast(u.dtype, "i2"), np.finfo(f.dtype).eps, np.iinfo(i.dtype).max, np.shape(m)
x = np.arange(2.0**10).reshape((2,) * 10); (x.T + x).sum(3), x.T * x
""".strip().splitlines()  # noqa: E501

REFUSED = """
m + k
u + 300
i += 0.5; i
v += m; v
b - b
i ** -1
m @ m
np.dot(v, k)
m.sum(2)
e.max()
e.argmax()
m[[5]]
m[:, [-8]]
m[[0, 1], [0, 1, 2]]
m[v]
m[b[0]]
m[0, 0, k]
m[[9]] = 1; m
m[k] = k; m
m[b] = v; m
np.take(v, 7)
np.unravel_index(k + 40, m.shape)
np.concatenate([m, v])
np.stack([v, k])
m.T.reshape(-1, copy=False)
np.asarray([1], copy=False)
np.bincount(k)
np.bincount(v)
np.histogram(n)
np.percentile(m, 101)
np.pad(m, -1)
np.repeat(v, -1)
np.einsum("ij,jk", m, m)
np.fft.fft(v, 0)
np.fft.rfft(z)
bool(m > 0)
np.broadcast_to(v, (2, 7))[...] = m[:2] + 1; v
""".strip().splitlines()


@pytest.mark.parametrize("text", CASES)
def test_it_gives_what_numpy_gives(text, hetero_device):
    check(text, hetero_device)


@pytest.mark.parametrize("text", REFUSED)
def test_it_raises_what_numpy_raises(text, hetero_device):
    if not hetero_device.supports_float64:
        pytest.skip("it needs float64")
    with pytest.raises(Exception) as theirs:
        outcome(text, numpy, host_arrays())
    kind = next(
        e for e in (IndexError, OverflowError, TypeError, ValueError) if theirs.errisinstance(e)
    )
    with pytest.raises(kind):
        outcome(text, np, {name: ht.array(each) for name, each in host_arrays().items()})
        ht.synchronize()
    assert (np.ones(2) + 1).tolist() == [2, 2]


UFUNCS = sorted({each.__name__ for each in vars(np).values() if hasattr(each, "nin")})
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-3, 40, numpy.inf, -numpy.inf, numpy.nan]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?", "c16"])
def test_every_ufunc(dtype):
    """What each computes on each device is tested with the kernel language. This is about types."""
    values = {"f": SPECIAL, "i": [0, 1, 2, 7, 11], "?": [0, 1], "c": [1 + 2j, -0.5j + 0.1, 3]}
    host = numpy.array(values[dtype[0]], dtype)
    for name in UFUNCS:
        if dtype == "?" and name in ("nextafter", "spacing"):  # kernels lack them for float16
            continue
        operands = (host[:, None], host.astype("i2") if name == "ldexp" and dtype == "i2" else host)
        operands = operands[: getattr(np, name).nin]
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = getattr(numpy, name)(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                getattr(np, name)(*operands)
            continue
        with ht.device("cpu"):
            assert_same(getattr(np, name)(*operands), expected)


def test_every_function_is_tested_and_in_the_manual():
    def own(module, original):
        for name in module.__all__:
            value = getattr(module, name)
            if value is not getattr(original, name, None) and not hasattr(value, "nin"):
                yield name

    names = {
        *own(np, numpy),
        *own(np.linalg, numpy.linalg),
        *own(np.fft, numpy.fft),
        *np.random.__all__,
    }
    names |= {each for each in vars(np.random.Generator) if not each.startswith("_")}
    names |= {each for each in LATE_METHODS if not each.startswith("_")}
    tests = "".join(path.read_text() for path in ROOT.glob("tests/expressions/test_*.py"))
    assert sorted(each for each in names if not re.search(rf"[.\"]{each}\b", tests)) == []
    tables = "".join(re.findall(r"(?m)^\|.*", (ROOT / "docs/numpy.md").read_text()))
    assert sorted(names - set(re.findall(r"\w+", "".join(re.findall("`.*?`", tables))))) == []


@pytest.mark.parametrize(
    ("module", "name"), [(np, "busday_count"), (np.linalg, "svd"), (np.random, "zipf")]
)
def test_a_missing_function_is_named(module, name):
    with pytest.raises(AttributeError, match=f"has no '{name}', and runs nothing on the host"):
        getattr(module, name)


def test_scipy_takes_the_arrays(tmp_path):
    pytest.importorskip("scipy", "1.16")
    text = """
        from scipy import special, stats
        from scipy.cluster.vq import whiten

        host = np.random.default_rng(0).random((6, 4))
        for function in special.softmax, stats.variation, stats.gmean, whiten:
            result = function(ht.array(host, device="cpu"))
            print(type(result).__name__, np.allclose(result, function(host)))
    """
    assert python(script(tmp_path, text), SCIPY_ARRAY_API=1).stdout.split() == ["Array", "True"] * 4
