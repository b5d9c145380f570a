"""Each documented limit: a kernel at it runs, and one past it is refused at once."""

import sys

import numpy as np
import pytest

import hetero as ht
from tests.helpers import define, needs_cuda_compiler, python, script

COUNT = 37  # some work-items run in SIMD lanes, and some alone


def kernel_of(body, before="", **names):
    """`body` changes `x`, which starts as an element of `a` and ends in `out`."""
    lines = ["i = ht.global_id()", "x = a[i]", *body.splitlines(), "out[i] = x"]
    text = before + "def large(out, a, *more):\n" + "".join(f" {line}\n" for line in lines)
    return ht.kernel(define(text, **names))


def assert_as_in_python(kernel, *more):
    a = np.arange(COUNT) * 8.0
    actual, expected = np.zeros((2, COUNT))
    kernel[COUNT](actual, a, *more)
    for i in range(COUNT):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ht, "global_id", lambda i=i: i)
            kernel.__wrapped__(expected, a, *more)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def repeated(line, count):
    return "".join(line.format(k) + "\n" for k in range(count))


def nested(line, depth):
    return "".join(" " * k + line.format(k) + "\n" for k in range(depth)) + " " * depth + "x += 1"


def chain_of_helpers(depth, call="h{}(x) + 1"):
    helpers = "".join(f"def h{k + 1}(x): return {call.format(k, k)}\n" for k in range(1, depth))
    return kernel_of(f"x = h{depth}(x)", "def h1(x): return x * x\n" + helpers)


LIMITS = {
    "branches": (64, "64 deep", lambda n: kernel_of(nested("if x > {}:", n))),
    "helpers": (40, "40 deep", chain_of_helpers),
    "captured tuple": (4096, "4,096 items", lambda n: kernel_of("x += len(T)", T=(0,) * n)),
    "nested tuple": (4096, "4,096 items", lambda n: kernel_of("x += len(T)", T=((0,) * (n - 1),))),
    "joined tuple": (
        4096,
        "4,096 items",
        lambda n: kernel_of("t = T\nt += (x,)\nx += len(t)", T=(0,) * (n - 1)),
    ),
    "vector": (16, "2 to 16", lambda n: kernel_of(f"x = ht.vector({'x, ' * n}).sum()")),
    "constant": (
        2**16,
        "65,536 bits",
        lambda n: kernel_of("x += (BIG * 2) % 7", BIG=2 ** (n - 2)),
    ),
    "uint64": (
        2**64 - 1,
        "does not fit",
        lambda n: kernel_of(f"x = np.uint64(i) & {n}"),
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_kernel_at_a_limit_runs(hetero_device, name):
    most, _, make = LIMITS[name]
    assert_as_in_python(make(most))


@pytest.mark.parametrize("name", LIMITS)
def test_a_kernel_past_a_limit_is_refused_at_its_line(name):
    most, words, make = LIMITS[name]
    with pytest.raises(ht.CompileError, match=rf"(?s){words}.*line \d"):
        make(most + 1)[3](*np.zeros((2, 3)))


def test_operations():
    def translate(rounds):
        kernel = kernel_of("for k in T:\n" + repeated(" x = x * x", 10), T=(0,) * rounds)
        with ht.device("cpu"):
            return kernel[0].explain(*np.zeros((2, 0)))

    assert translate(1990).writes == {"out"}
    with pytest.raises(ht.CompileError, match=r"(?s)20,000 operations.*line \d"):
        translate(2001)


def test_twelve_nested_loops(hetero_device):
    assert_as_in_python(kernel_of(nested("for k{} in range(more[0]):", 12)), 1)


def test_a_tuple_as_an_argument(hetero_device):
    kernel = kernel_of("x += more[-1]")
    assert_as_in_python(kernel, *range(4096))
    with pytest.raises(ht.CompileError, match=r"`more` .* 4,096 items"):
        kernel[3](*np.zeros((2, 3)), *range(4097))


def test_an_int_as_an_argument(hetero_device):
    kernel = kernel_of("x += more[0] % 10 + more[1] % 10")
    assert_as_in_python(kernel, 2**63 - 1, -(2**63))
    for past in (2**63, -(2**63) - 1, 10**5000):
        with pytest.raises(ValueError, match="does not fit int64"):
            kernel[3](*np.zeros((2, 3)), past, 0)


@ht.kernel
def mark(out):
    out[ht.global_id()] = 1


def test_the_shape_of_a_launch(hetero_device):
    out = np.zeros((2,) * 8)
    mark[out.shape](out)
    assert out.all()
    for largest in (2**48, (2**31, 2**31), (2**48, 2**48, 0)):
        assert str(largest).strip("()") in repr(mark[largest])
    for shape, words in [((1,) * 9, "8 axes"), (2**48 + 1, "48"), ((2**31, 2**31 + 1), "62")]:
        with pytest.raises(ValueError, match=words):
            mark[shape]


def test_the_size_of_a_group(hetero_device):
    def launch(side):
        out = np.zeros(side)
        ht.kernel(group=side)(mark.__wrapped__)[side](out)
        return out

    assert launch(hetero_device.max_group_size).all()
    with pytest.raises(ht.DeviceError, match=f"most is {hetero_device.max_group_size}"):
        launch(hetero_device.max_group_size + 1)


@pytest.mark.parametrize("space", ["local", "private"])
def test_the_size_of_an_array_in_a_kernel(hetero_device, space):
    def launch(nbytes):
        body = f"own = ht.{space}_array({nbytes}, np.uint8)\nown[-i - 1] = 7\nx = own[-i - 1]"
        out = np.zeros(1)
        ht.kernel(group=1, checked=False)(kernel_of(body).__wrapped__)[1](out, np.zeros(1))
        return out[0]

    most = hetero_device.local_memory if space == "local" else 2**16
    assert launch(most) == 7
    with pytest.raises(ht.DeviceError, match=f"{most + 1} bytes"):
        launch(most + 1)


def test_the_room_for_printing(hetero_device, capsys):
    @ht.kernel
    def chatter():
        print(ht.global_id(), 0.5, 1.5, 2.5)

    with pytest.warns(ht.KernelWarning, match=f"only {2**17} fit"):
        chatter[2**17 + 1]()
        ht.synchronize()
    assert capsys.readouterr().out.count("2.5\n") == 2**17


def refuse_what_is_far_past_the_limits():
    doubled = 0
    for _ in range(60):
        doubled = (doubled, doubled)
    spreading = "def h0(*x): return x\n" + "".join(
        f"def h{k + 1}(*x): return h{k}(*x, *x)\n" for k in range(35)
    )
    three_loops = "for p in T:\n for q in T:\n  for r in T:\n   x = x * p + q"
    arrays = np.zeros((2, 3))
    for kernel, more in [
        (chain_of_helpers(35, "h{}(h{}(x))"), ()),
        (kernel_of(three_loops, T=tuple(range(4000))), ()),
        (kernel_of("x = len(h35(x))", spreading), ()),
        (kernel_of("t = x, x\n" + repeated("t = t, t", 60)), ()),
        (kernel_of("t = x, x\n" + repeated("t += t", 60)), ()),
        (kernel_of("x = len((x,) * 10**12)"), ()),
        (kernel_of("n = -3\n" + repeated("n *= n", 60)), ()),
        (kernel_of("x = ((9**999) ** 999) ** 999"), ()),
        (kernel_of("x = i + 10**999 * 10**999 * 10**999 * 10**999 * 10**999"), ()),
        (kernel_of("x = len(T)", T=doubled), ()),
        (kernel_of("x = len(more)"), doubled),
        (kernel_of("x = len(more)"), ((0,) * 10**7,)),
        (kernel_of("x = ht.private_array((2**40, 2**40), float)[i, i]"), ()),
    ]:
        with pytest.raises(ht.CompileError):
            kernel[3](*arrays, *more)
    with pytest.raises(ht.DeviceError):
        kernel_of("own = ht.private_array(2**47, float)\nown[i] = 1\nx = own[0]")[3](*arrays)
    with pytest.raises(TypeError, match="must be an int"):
        mark[range(10**15)]


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_a_refusal_takes_little_time_and_memory(tmp_path):
    text = """
        import resource
        from pathlib import Path

        from tests.compiler import test_limits

        ht.device("cpu")
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
        test_limits.refuse_what_is_far_past_the_limits()
    """
    python(script(tmp_path, text), HETERO_DEVICE="cpu")


# Each is long enough for the compiler to lay it out in another way than a short one.
LONG = {
    "elifs": "if x < 0: x = 0\n" + repeated("elif x < {0}: x = x * {0} + 1", 300),
    "returns": repeated("if x < {0} * 5:\n out[i] = a[i - 1] + {0}\n return", 45),
    "breaks": "for k in range(i):\n" + repeated(" x += a[k]\n if x > 9000 - {0}: break", 40),
    "conditions": "x = " + " and ".join(f"(x - {k})" for k in range(100)),
    "choices": "x = " + "".join(f"x * {k} if x < {k} else " for k in range(100)) + "-1",
    "functions": repeated("x = x / 2 + math.sin(a[i] + {0})", 60),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_kernel_is_right(hetero_device, name):
    assert_as_in_python(kernel_of(LONG[name]))


def test_a_choice_among_many_arrays(hetero_device):
    arrays = np.arange(20.0 * COUNT).reshape(20, COUNT)
    assert_as_in_python(kernel_of("x += more[i % 20][i]"), *arrays)


@needs_cuda_compiler
def test_a_long_kernel_compiles_to_ptx():
    kernel = kernel_of(LONG["elifs"] + LONG["breaks"])
    assert "st.global" in kernel[COUNT].assembly(*np.zeros((2, COUNT)), backend="cuda")
