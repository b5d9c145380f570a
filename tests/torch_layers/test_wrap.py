"""`hetero.torch.wrap`."""

import copy
import gc
import math
import pickle
import weakref
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import hetero as ht
import hetero.numpy as hnp
from hetero.runtime.device.devices import state_of
from hetero.runtime.memory.storage import region_of
from tests.helpers import add, gather

torch = pytest.importorskip("torch")
wrap = pytest.importorskip("hetero.torch").wrap


@ht.kernel
def modulate(out, a, b, scale):
    i = ht.global_id()
    out[i] = scale * math.sin(a[i]) * b[i]


@ht.kernel
def relax(u, rate):
    i = ht.global_id()
    u[i] -= rate[i] * u[i] * u[i]


def modulated(a, b, scale=1.0):
    out = ht.empty(a.shape, a.dtype)
    modulate[a.shape](out, a, b, scale)
    return out


def relaxed(u, rate, steps):
    for _ in range(steps):
        relax[u.shape](u, rate)
    return u


layer = wrap(modulated)


def leaves(place, *shapes, dtype=torch.float64):
    numbers = torch.Generator().manual_seed(0)
    made = (torch.rand(shape, dtype=dtype, generator=numbers) for shape in shapes)
    return [each.to(place).requires_grad_() for each in made]


def assert_alike(ours, theirs, inputs):
    """In their values, and in their gradients."""
    seed = torch.rand_like(theirs)
    both = [(each, torch.autograd.grad(each, inputs, seed)) for each in (ours, theirs)]
    torch.testing.assert_close(*both)


def test_gradcheck(place):
    assert torch.autograd.gradcheck(lambda a, b: layer(a, b, scale=2.0), leaves(place, 5, 5))


def test_several_results(place):
    @wrap
    def results(a, b):
        out = modulated(a, b)
        return out, (out * a).sum(), a > 0.5, "text"

    inputs = leaves(place, 5, 5)
    _, total, mask, text = results(*inputs)
    assert (total.shape, mask.dtype, mask.requires_grad, text) == ((), torch.bool, False, "text")
    assert torch.autograd.gradcheck(lambda a, b: results(a, b)[:2], inputs)


def test_nothing_is_copied(place):
    addresses = []

    @wrap
    def spy(a, b):
        out = modulated(a, b)
        addresses.extend(region_of(each).address for each in (a, b, out))
        assert ht.zeros(1).device is a.device is ht.device(place)
        return out

    a, b = leaves(place, 5, 12)
    out = spy(a, b[2::2])
    assert addresses == [a.data_ptr(), b[2:].data_ptr(), out.data_ptr()]


VIEWS = {
    "strided": lambda x: x[1::3, ::2],
    "transposed": lambda x: x.T,
    "expanded": lambda x: x[0].expand(3, 6),
    "windows": lambda x: x[0].unfold(0, 3, 1),
    "empty": lambda x: x[:0],
    "0-d": lambda x: x[1, 2],
    "negated": lambda x: torch.complex(x, x).conj().imag,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_strides(place, view):
    (x,) = leaves(place, (6, 6))
    assert_alike(wrap(lambda a: hnp.sin(a) * a)(view(x)), view(x).sin() * view(x), [x])


def test_an_expanded_seed_and_one_tensor_twice(place):
    (x,) = leaves(place, 5)
    layer(x, x).sum().backward()
    torch.testing.assert_close(x.grad, x.cos() * x + x.sin())


def test_results_that_share_memory(place):
    @wrap
    def views(a):
        twice = 2 * a
        return a, a[1:], twice, twice[1:], twice[::-1], hnp.broadcast_to(twice, (2, 4))

    (x,) = leaves(place, 4)
    assert len({each.untyped_storage().data_ptr() for each in (x, *views(x))}) == 7
    assert torch.autograd.gradcheck(views, [x])


def test_a_result_is_not_the_functions_own_buffer(place):
    buffer = ht.zeros(4, device=place)

    @wrap
    def buffered(a):
        add[4](buffer, a, a)
        return buffer

    (x,) = leaves(place, 4)
    first, second = buffered(x), buffered(x * x)
    assert_alike(first + second, 2 * x + 2 * x * x, [x])


def test_a_result_that_is_kept_is_shared_with_autograds_knowledge(place):
    kept = []
    out = wrap(lambda a: kept.append(a + 1) or kept[0])(torch.ones(4, device=place))
    version = out._version
    kept[0].fill(7)
    assert out.tolist() == [7] * 4 and out._version > version


def test_results_that_do_not_vary(place):
    constant = ht.zeros(4, device=place)
    (x,), y = leaves(place, 4), torch.ones(4, dtype=torch.float64, device=place)
    assert torch.autograd.gradcheck(lambda a: wrap(lambda a, b: (a, b, constant))(a, y), [x])


def test_complex_numbers(place):
    inputs = leaves(place, 3, 3, dtype=torch.complex128)
    assert torch.autograd.gradcheck(wrap(lambda a, b: (a * b.conj(), abs(a))), inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves(place, dtype):
    pytest.importorskip("ml_dtypes")
    a, b = inputs = leaves(place, 4, 4, dtype=dtype)
    assert_alike(wrap(lambda a, b: a * b)(a, b), a * b, inputs)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights, self.inner = torch.nn.Parameter(torch.ones(4)), layer

    def forward(self, x):
        return self.twice(x, self.weights)

    @wrap
    def twice(self, x, weights):
        return self.inner(self.inner(x, weights), weights)


def test_a_module_with_a_method_that_calls_a_layer(place):
    module = pickle.loads(pickle.dumps(copy.deepcopy(Scaled()))).to(place)
    x, weights = torch.rand(4, device=place), module.weights
    assert_alike(module(x), (x.sin() * weights).sin() * weights, [weights])
    checkpointed = torch.utils.checkpoint.checkpoint(module, x, use_reentrant=False)
    assert_alike(checkpointed, module(x), [weights])


def test_time_steps_in_place(place):
    u, rate = leaves(place, 6, 6)
    before, stepped = u.detach().clone(), wrap(relaxed)
    for _ in range(3):  # the first call finds out that `u` is written, and the others know it
        expected = u[1:]
        for _ in range(4):
            expected = expected - rate[1:] * expected * expected
        assert_alike(stepped(u[1:], rate[1:], 4), expected, [u, rate])
        assert torch.equal(u, before) and not u._version


def captured(a, b):
    with ht.capture() as graph:
        add[4](out := ht.empty(4), a, a)
    a[...] = b
    graph.run()
    a[...] = out / 2


WRITERS = {
    "launch": lambda a, b: add[4](a, b, 0 * b),
    "assignment": lambda a, b: a.__setitem__(..., b),
    "expression": lambda a, b: a.__setitem__(..., b * 1),
    "fill": lambda a, b: a.fill(5),
    "upload": lambda a, b: a.__setitem__(..., np.full(4, 5.0)),
    "operator": lambda a, b: a.__iadd__(4),
    "copy": ht.copy,
    "scatter": lambda a, b: a.__setitem__(hnp.arange(4), b),
    "reduction": lambda a, b: ht.reduce(b.reshape(1, 4), axis=0, out=a),
    "graph": captured,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_no_write_reaches_a_tensor(place, write):
    def work(a, b, same):
        view, earlier = a[1:], a + 1
        write(a, b)
        return view, earlier, same

    a, b = (torch.full((4,), each, dtype=torch.float64, device=place) for each in (1, 5))
    for _ in range(3):
        results = [each.tolist() for each in wrap(work)(a, b, a)]
        assert results == [[5] * 3, [2] * 4, [1] * 4] and a.tolist() == [1] * 4


def test_an_argument_that_is_kept_is_read_only():
    kept = []
    wrap(lambda a: kept.append(a) or a)(torch.ones(4))
    with pytest.raises(ValueError, match="read-only"):
        kept[0][...] = ht.zeros(4, np.float32, "cpu")


def test_tensors_inside_other_values(place):
    @dataclass
    class Weights:
        gain: object

    @wrap
    def nested(pair, table, *, weights, log):
        log["calls"] = 1
        return {"out": [modulated(*pair) * table["x"] * weights.gain]}

    a, b, c, d = inputs = leaves(place, 4, 4, 4, ())
    out = nested((a, b), {"x": c}, weights=Weights(d), log=(log := {}))["out"][0]
    assert_alike(out, a.sin() * b * c * d, inputs)
    assert log


@wrap
def gathered(table, places):
    out = ht.empty(places.shape, table.dtype)
    gather[places.shape](out, table, places)
    return out


def test_integer_tensors(place):
    (table,), places = leaves(place, 4), torch.tensor([3, 0, 3], device=place)
    assert_alike(gathered(table, places), table[places], [table])


def test_a_kernels_failure_is_raised(place):
    table, places = torch.ones(4, device=place), torch.tensor([1, 9], device=place)
    with pytest.raises(IndexError, match="gather"):
        for _ in range(3):  # on a GPU, a later call raises it
            gathered(table, places).tolist()
            places = places % 4
    assert gathered(table, places % 4).tolist() == [1, 1]
    ht.synchronize()


def test_a_change_before_backward_is_caught(place):
    (a,), b = leaves(place, 4), torch.ones(4, dtype=torch.float64, device=place)
    for change in (lambda: b.mul_(2), lambda: add[4](b, b, b)):
        out = layer(a, b)
        change()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()
    out = layer(a, b)
    b.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="lost its memory"):
        out.sum().backward()


def test_results_may_be_changed_in_place(place):
    @wrap
    def chained(a, b):
        first = modulated(a, b)
        return first, modulated(first, first)

    a, b = inputs = leaves(place, 4, 4)
    first, second = chained(a, b)
    expected = a.sin() * b
    assert_alike(
        first.mul_(3) + second.add_(1), 3 * expected + expected.sin() * expected + 1, inputs
    )


def test_there_is_no_second_derivative(place):
    (x,) = leaves(place, 4)
    (slope,) = torch.autograd.grad(layer(x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="`modulated` has no second derivative"):
        (x.sum() + slope.square().sum()).backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_is_refused():
    (x,), forward_ad = leaves("cpu", 4), torch.autograd.forward_ad
    for primal in (x, x.detach()):
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
            layer(forward_ad.make_dual(primal, x), primal)
    with pytest.raises(TypeError, match="requires grad"):
        wrap(lambda a: modulated(a, x))(x)
    with pytest.raises(TypeError, match="return the arrays"):
        wrap(lambda a: a.fill(0))(x)
    with pytest.raises(TypeError, match="sparse"):
        layer(x, x.to_sparse())
    with pytest.raises(TypeError, match="float8"):
        layer(x, x.to(torch.float8_e5m2))
    with pytest.raises(TypeError, match=r"torch\.vmap"):
        torch.vmap(layer)(x[None], x[None])
    with pytest.raises(ht.DeviceError, match="on cpu and on meta"):
        layer(x, x.to("meta"))
    with pytest.raises(TypeError, match="launches kernels"):
        wrap(modulate)
    with pytest.raises(ht.Error, match="cannot be captured"), ht.capture():
        layer(x, x)
    with pytest.raises(ht.Error, match="a tape cannot follow"), ht.tape():
        layer(x, x)
    assert ht.current_device() is None


def test_no_tape_without_a_need(place):
    (x,) = leaves(place, 4)
    with mock.patch("hetero.torch.calls.Tape", side_effect=AssertionError):
        assert not layer(x.detach(), x.detach()).requires_grad
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                torch.testing.assert_close(layer(x, x), x.sin() * x)


def test_backward_frees_the_tape_without_the_collector(place):
    blocks = []

    @wrap
    def twice(a):
        inner = modulated(a, a)
        blocks.append(weakref.ref(region_of(inner).storage.memory.owner))
        return modulated(inner, inner)

    (x,) = leaves(place, 4)
    twice(x).sum().backward()
    gc.disable()
    try:
        loss = twice(x).sum()
        loss.backward(retain_graph=True)
        assert blocks[-1]() is not None
        loss.backward()
        twice(x)
        assert blocks[-2]() is None and blocks[-1]() is None
    finally:
        gc.enable()


def test_under_the_debugger_and_the_profiler(place):
    a, b = inputs = leaves(place, 4, 4)
    for watcher in (ht.debug, ht.profile):
        with watcher():
            assert_alike(layer(a, b), a.sin() * b, inputs)


def test_a_bound_on_memory(place):
    u, rate = inputs = leaves(place, 1000, 1000)
    bounded = wrap(relaxed, memory=10 * u.nbytes)
    assert_alike(bounded(u, rate, 30), wrap(relaxed)(u, rate, 30), inputs)


def test_a_stream_of_the_functions_own(place):
    @wrap
    def on_the_side(a, b):
        first = modulated(a, b)
        with ht.Stream():
            return modulated(first, b)

    a, b = inputs = leaves(place, 4, 4)
    assert_alike(on_the_side(a, b), (a.sin() * b).sin() * b, inputs)


@pytest.mark.parametrize("is_default", [True, False])
@pytest.mark.parametrize("place", ["cuda"], indirect=True)
def test_it_runs_on_pytorchs_stream_and_never_waits(place, is_default):
    a, b = leaves(place, 2**20, 2**20, dtype=torch.float32)
    stream = torch.cuda.default_stream() if is_default else torch.cuda.Stream()
    hardware = state_of(ht.device(place)).hardware
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), mock.patch.object(hardware, "wait_for_other_libraries") as wait:
        for scale in range(1, 7):  # the first rounds compile, and allocate
            torch.cuda.synchronize()
            torch.cuda._sleep(10**9)
            late = a * scale
            out = layer(late, b)
            (slope,) = torch.autograd.grad(out.sum(), late)
            is_busy = not stream.query()
            torch.testing.assert_close((out, slope), (late.sin() * b, late.cos() * b))
    assert is_busy and not wait.called


def model(a, b, scale):
    return layer(a.cos(), b, scale=scale).exp() + wrap_steps(a * 1, b, 2)


def native_model(a, b, scale):
    u = a - b * a * a
    return (scale * a.cos().sin() * b).exp() + u - b * u * u


wrap_steps = wrap(relaxed)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_torch_compile(place, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=fullgraph)
    for length, scale in ((5, 2.0), (5, 2.0), (7, 3.0), (8, 4.0)):
        inputs = leaves(place, length, length)
        assert_alike(compiled(*inputs, scale), native_model(*inputs, scale), inputs)
    with torch.no_grad():
        torch.testing.assert_close(compiled(*inputs, 1.0), native_model(*inputs, 1.0))


def test_one_graph_with_several_results(place):
    several = wrap(lambda a, b: (modulated(a, b), a > 0.5, (a * a).sum()))

    @torch.compile(backend="aot_eager", fullgraph=True)
    def work(a, b):
        out, mask, _ = several(a, b)
        return out * mask

    a, b = inputs = leaves(place, 5, 5)
    assert_alike(work(a, b), a.sin() * b * (a > 0.5), inputs)


def test_a_wrapped_function_is_compiled_by_itself():
    a, b = inputs = leaves("cpu", 5, 5)
    for fullgraph in (False, True):
        torch.compiler.reset()
        compiled = torch.compile(layer, backend="eager", fullgraph=fullgraph)
        assert_alike(compiled(a, b), a.sin() * b, inputs)


def test_shapes_that_depend_on_data():
    positive = wrap(lambda a: a[a > 0])
    first, second = torch.tensor([1.0, -1]), torch.tensor([1.0, 2])
    in_parts = torch.compile(lambda x: positive(x) * 2, backend="eager")
    assert [in_parts(each).tolist() for each in (first, second)] == [[2], [2, 4]]
    whole = torch.compile(lambda x: positive(x) * 3, backend="eager", fullgraph=True)
    assert whole(first).tolist() == [3]
    with pytest.raises(RuntimeError, match="leave out fullgraph"):
        whole(second)


def test_a_changed_input_is_an_error_under_hooks_that_turn_off_autograds_check():
    x = torch.ones(2, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda each: each):
        y = wrap(lambda a: a * a)(inner := x * 1)
    inner.add_(1)
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()
