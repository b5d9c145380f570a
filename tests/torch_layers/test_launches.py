"""Plain launches and copies on tensors."""

from unittest import mock

import numpy as np
import pytest

import hetero as ht
import hetero.numpy as hnp
from hetero.runtime.arguments import foreign
from tests.helpers import add, python, script

torch = pytest.importorskip("torch")

REPEATS = 8  # enough for the slow path, and then a stub


@ht.kernel
def add_pair(out, pair):
    i = ht.global_id()
    out[0][i] = pair[0][i] + pair[1][i]


@ht.kernel
def keep_positive(found, marks, x):
    i = ht.global_id()
    marks[i] = x[i]
    if x[i] > 0:
        found.append(x[i])


def warmed_up(dtype=torch.float32):
    """Tensors for which `add[4]` has a stub."""
    tensors = [torch.ones(4, dtype=dtype) for _ in range(3)]
    for _ in range(70):
        add[4](*tensors)
    return tensors


def test_a_stub_borrows_nothing():
    warmed_up()
    out, a = torch.zeros(4), torch.arange(4.0)
    with mock.patch.object(foreign, "_share", side_effect=AssertionError):
        add[4](out, a, a)
    assert out.tolist() == [0, 2, 4, 6]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stub_tells_tensors_apart():
    out, a, _ = warmed_up()
    z = torch.tensor([1 + 2j] * 4)
    unaligned = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1)
    for b in (torch.arange(8.0)[::2], torch.arange(4), z.conj().imag, unaligned, a[:1].expand(4)):
        add[4](out, a, b)
        assert out.tolist() == [1 + each for each in b.tolist()]
    with pytest.raises(IndexError):
        add[4](out, a, torch.ones(3))
    with pytest.raises(ValueError, match="overlap each other"):
        add[4](out[:1].expand(4), a, a)
    refused = {
        "sparse": a.to_sparse(),
        "meta": a.to("meta"),
        "nested": torch.nested.nested_tensor([a]),
        "hetero.torch.wrap": a.clone().requires_grad_(),
    }
    for cause, tensor in refused.items():
        with pytest.raises(TypeError, match=cause):
            add[4](out, a, tensor)


def test_a_stub_sees_lazy_conjugates():
    out, a, _ = warmed_up(torch.complex64)
    add[4](out, a, (a * 1j).conj())
    assert out.tolist() == [1 - 1j] * 4
    with pytest.raises(ValueError, match="lazily conjugated"):
        add[4](out.conj(), a, a)


def test_a_stub_sees_overlaps():
    warmed_up()
    x = torch.arange(5.0)
    add[4](x[1:], x[:4], x[:4])
    assert x.tolist() == [0, 0, 2, 4, 6]


def test_every_launch_counts_as_a_write(place):
    a, found = torch.ones(40, device=place), ht.List(np.float32)
    launches = [
        lambda out, n: add[40](out, a, a),
        lambda out, n: add[40](b=a, a=a, out=out),
        lambda out, n: add[20 + n](out[: 20 + n], a[: 20 + n], a),
        lambda out, n: add_pair[40]((out,), (a, a)),
        lambda out, n: keep_positive[40](found, out, a),
    ]
    for launch in launches:
        for number in range(2 * REPEATS):
            launch(out := torch.zeros(40, device=place), number)
            assert out._version and out[0]
    assert not a._version


def spread_add(out):
    with ht.spread(["cpu"]):
        add[4](out, np.ones(4), np.ones(4))


def debugged_add(out):
    with ht.debug():
        add[4](out, torch.ones_like(out), torch.ones_like(out))


def captured_add(out):
    array = hnp.from_dlpack(out)
    with ht.capture() as graph:
        add[4](array, array, array)
    version = out._version
    graph.run()
    assert out._version > version


WRITERS = {
    "launch": lambda out: add[4](out, out, out),
    "copy": lambda out: ht.copy(out, np.ones(4)).wait(),
    "reduce": lambda out: ht.reduce(out.new_ones(2, 4), axis=0, out=out),
    "scan": lambda out: ht.scan(out.new_ones(4), out=out),
    "interleave": lambda out: ht.layout.interleave(out.new_ones(2, 2), out=out.view(2, 2)),
    "assignment": lambda out: hnp.from_dlpack(out).fill(3),
    "spread": spread_add,
    "debug": debugged_add,
    "graph": captured_add,
}


@pytest.mark.parametrize("name", WRITERS)
def test_autograd_notices_a_write(place, name):
    if name == "spread" and place != "cpu":
        pytest.skip("ht.spread takes arrays on the host")
    for _ in range(3):
        x = torch.ones(4, dtype=torch.float64, device=place, requires_grad=True)
        saved = torch.ones_like(x)
        loss = (x * saved).sum()
        WRITERS[name](saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_tensors_that_require_grad(place):
    weights = torch.nn.Parameter(torch.ones(4, device=place))
    step = torch.ones(4, device=place)
    with torch.no_grad():
        for _ in range(REPEATS):
            add[4](weights, weights, step)
        assert float(ht.reduce(weights)) == 4 * (1 + REPEATS)
    for use in (lambda: add[4](weights, weights, step), lambda: ht.array(weights)):
        with pytest.raises(TypeError, match=r"requires grad.*hetero\.torch\.wrap"):
            use()


def test_a_launch_in_an_autograd_function(place):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            add[4](out := torch.empty_like(x), x, x)
            return out

        backward = forward

    x = torch.ones(4, device=place, requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.tolist() == [2] * 4


def test_inference_mode():
    with torch.inference_mode():
        out, _, _ = warmed_up()
    assert out.tolist() == [2] * 4


def test_launches_under_torch_compile(place):
    def work(x):
        y, z = torch.empty_like(x), torch.empty_like(x)
        add[x.shape](y, x * 2, x)
        ht.copy(z, y.sin()).wait()
        return z + float(ht.reduce(ht.array(y, device=place)))

    compiled = torch.compile(work, backend="aot_eager")
    for length in (8, 8, 8, 9):
        x = torch.rand(length, device=place)
        torch.testing.assert_close(compiled(x), (3 * x).sin() + 3 * x.sum())


def test_pytorch_is_imported_only_by_the_user(tmp_path):
    """The launcher and its stub are older than PyTorch here, and Dynamo must still keep out."""
    path = script(
        tmp_path,
        """
        import sys
        from tests.helpers import add

        launch, a = add[4], np.ones(4, np.float32)
        for _ in range(4):
            launch(a.copy(), a, a)
        assert "torch" not in sys.modules
        import torch

        @torch.compile(backend="eager")
        def work(x):
            launch(y := torch.empty_like(x), x + 1, a)
            return y + 1

        print(work(torch.ones(4)).tolist())
        """,
    )
    assert python(path).stdout.strip() == "[4.0, 4.0, 4.0, 4.0]"
