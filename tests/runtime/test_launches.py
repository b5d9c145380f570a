"""Arguments, overlap, captured constants, and repeated launches that take the fast path."""

import pickle
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hetero as ht
from hetero.backends.packing import packer_of
from tests import helpers
from tests.helpers import add, define, gather, needs_cuda_compiler, python, script

SCALE = 2
REPEATS = range(4)  # enough for the fast path to take over
on_host_and_device = pytest.mark.parametrize("place", [np.array, ht.array], ids=["host", "device"])


@ht.kernel
def shifted(out, a, by=0, *, times=1):
    i = ht.global_id()
    out[i] = a[i + by] * times


@on_host_and_device
def test_keywords_and_defaults(hetero_device, place):
    out, a = place(np.zeros(3)), place(np.arange(5.0))
    for by in (0, 1, 2, 1, -2, 0):
        shifted[3](a=a, out=out, by=by, times=by + 3)
        assert np.asarray(out).tolist() == [(i + by) % 5 * (by + 3) for i in range(3)]
    with pytest.raises(IndexError):
        shifted[3](out, a, 3, times=1)
        ht.synchronize()
    shifted[3](out, a)
    assert np.asarray(out).tolist() == [0, 1, 2]


@on_host_and_device
def test_a_repeated_launch_notices_every_change(hetero_device, place):
    def check(out, a, b):
        for _ in REPEATS:
            expected = np.asarray(a)[:8] + np.asarray(b)[:8]
            add[8](out, a, b)
            np.testing.assert_array_equal(np.asarray(out)[:8], expected)

    x, y = place(np.arange(40.0)), place(np.arange(40.0) ** 2)
    check(x[:8], y[:8], y[8:16])
    check(x[8:16], y[3:11], y[:8])
    check(x[:8], x[:8], y[:8])
    check(x[1:9], x[:8], y[:8])
    check(x[:8], y[:16:2], y[7::-1])
    check(x[:8], place(np.arange(8)), y[:8])
    with pytest.raises(IndexError):
        add[8](x[:8], y[:7], y[:8])
        ht.synchronize()


@pytest.mark.parametrize(
    "value",
    [
        True,
        np.True_,
        3,
        np.uint64(2**63),
        np.int8(-3),
        0.1,
        np.float32(0.1),
        1 - 2j,
        np.complex64(2j),
    ],
    ids=repr,
)
def test_scalars_of_every_type(hetero_device, value):
    @ht.kernel
    def put(out, pair):
        out[0], out[1] = pair

    out = ht.zeros(2, np.asarray(value).dtype)
    for pair in [(value, type(value)(0)), (type(value)(0), value)] * 2:
        put[1](out, pair)
        assert out.numpy().tolist() == list(pair)


def test_rebinding_a_constant_takes_effect(hetero_device, monkeypatch):
    offset = 1

    def helper(x):
        return x * SCALE

    @ht.kernel
    def captured(out):
        out[0] = helper(10) + offset + helpers.BIAS

    def result():
        out = np.zeros(1)
        for _ in REPEATS:
            captured[1](out)
        return out[0]

    monkeypatch.setattr(helpers, "BIAS", 0, raising=False)
    assert result() == 21
    offset = 2.5
    assert result() == 22.5
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert result() == 32.5
    monkeypatch.setattr(helpers, "BIAS", 100)
    assert result() == 132.5
    helper = abs  # noqa: F811
    assert result() == 112.5


@on_host_and_device
def test_a_stencil_in_place_reads_the_old_values(hetero_device, place):
    @ht.kernel
    def smooth(out, a):
        i = ht.global_id()
        out[i] = a[i - 1] + a[(i + 1) % len(a)]

    expected = np.arange(5000) % 7
    a = place(expected)
    for _ in REPEATS:
        smooth[5000](a, a)
        expected = np.roll(expected, 1) + np.roll(expected, -1)
    np.testing.assert_array_equal(np.asarray(a), expected)


@on_host_and_device
def test_written_arrays_may_interleave_but_not_share(hetero_device, place):
    @ht.kernel
    def both(first, second):
        i = ht.global_id()
        first[i], second[i] = 1, 2

    a = place(np.zeros(7, int))
    for _ in REPEATS:
        both[3](a[:6:2], a[1::2])
    assert np.asarray(a).tolist() == [1, 2, 1, 2, 1, 2, 0]
    with pytest.raises(ValueError, match="`first` and `second` share"):
        both[3](a[:6:2], a[2::2])


def test_memory_maps_and_fields_of_packed_records(hetero_device, tmp_path):
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=50)
    records = np.zeros(50, [("tag", "u1"), ("x", "f8")])
    records["x"] = np.arange(50)
    add[50](out, records["x"], records["tag"])
    add[50](records["x"], np.memmap(tmp_path / "out", np.float64, "r"), out)
    assert records["x"].tolist() == list(range(0, 100, 2))
    assert not records["tag"].any()


def test_empty_launches_and_empty_arrays(hetero_device):
    add[0](np.zeros(0), np.zeros(0), np.zeros(0))
    with pytest.raises(IndexError, match=r"\(0,\)"):
        gather[1](np.zeros(1), np.zeros(0), np.zeros(1, int))


def test_print(hetero_device, capsys):
    @ht.kernel
    def talk(a):
        i = ht.global_id()
        if i == 2:
            print('100% "sure" {} \\ σ', i, a[i], a[i] > 0, 1 - 2j * i, np.uint64(-1), sep="|")

    for _ in REPEATS:
        talk[40](np.float32(np.arange(40) / 10))
        assert (
            capsys.readouterr().out
            == '100% "sure" {} \\ σ|2|0.2|True|(1-4j)|18446744073709551615\n'
        )


@pytest.mark.parametrize(
    "options", [{"precision": "fast"}, {"group": 48}, {"checked": False}], ids=str
)
def test_options_keep_the_answer(hetero_device, options):
    @ht.kernel(**options)
    def bell(out, x):
        i = ht.global_id()
        out[i] = np.exp(-x[i] * x[i]) / (2 + np.sin(x[i])) + np.sqrt(x[i])

    x = np.linspace(0, 3, 1001, dtype=np.float32)
    out = np.empty_like(x)
    bell[x.shape](out, x)
    np.testing.assert_allclose(out, np.exp(-x * x) / (2 + np.sin(x)) + np.sqrt(x), rtol=1e-4)


def test_threads_launch_at_once_and_each_gets_its_own_error(hetero_device):
    fresh = ht.kernel(gather.__wrapped__)
    start = threading.Barrier(6)

    def work(number):
        table, places = np.arange(100.0) * number, np.arange(200_000) % 100
        start.wait()
        with hetero_device:
            for step in range(10):
                out = np.zeros(len(places))
                if number == 0:
                    with pytest.raises(IndexError):
                        fresh[out.shape](out, table, places + 1)
                    continue
                if step % 2:
                    out = ht.array(out)
                fresh[out.shape](out, table, places)
                assert (np.asarray(out) == table[places]).all()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


@pytest.mark.parametrize("threads", [1, 5])
def test_any_number_of_threads_runs_each_work_item_once(tmp_path, threads):
    path = script(
        tmp_path,
        """
        import time

        @ht.kernel
        def count(out, rounds):
            total = 0.0
            for k in range(rounds):
                total += np.sin(k + 0.5)
            out[ht.global_id()] += 1 + (total > 1e9)

        launches = {3: 10**5, 1001: 1000, 10**6 + 1: 0, (7, 30011): 1, (3001, 5, 3): 9}
        for shape, rounds in launches.items():
            out = np.zeros(shape, np.int32)
            for step in range(30):
                count[shape](out, rounds)
                time.sleep(0.003 * (step % 5 == 0))  # long enough for the workers to fall asleep
            assert (out == 30).all()
        """,
    )
    assert python(path, HETERO_NUM_THREADS=threads, HETERO_DEVICE="cpu").stderr == ""


def test_kernels_pickle(tmp_path):
    assert pickle.loads(pickle.dumps(add)) is add
    from_a_notebook = define(
        """
        def triple(x):
            return 3 * x

        @ht.kernel(precision="exact")
        def tripled(a):
            a[ht.global_id()] = triple(a[ht.global_id()]) + OFFSET
        """,
        OFFSET=1,
    )
    (tmp_path / "kernel").write_bytes(pickle.dumps(from_a_notebook))
    load = f"pickle.load(open({str(tmp_path / 'kernel')!r}, 'rb'))"
    text = f"import pickle\na = np.arange(3)\n{load}[3](a)\nprint(a)"
    assert python(script(tmp_path, text)).stdout == "[1 4 7]\n"


def test_explain(hetero_device):
    out, table, places = np.zeros(256, np.float32), np.ones(1000), np.zeros(256, np.int32)
    explanation = gather[256].explain(out, table, places)
    assert (explanation.device, explanation.reads, explanation.writes) == (
        hetero_device,
        {"table", "places"},
        {"out"},
    )
    assert "`with`" in explanation.reason
    moved = (
        "0 bytes to the device, and 0 bytes"
        if hetero_device.name == "cpu"
        else "8.8 KiB to the device, and 1.0 KiB"
    )
    for note in (moved, "a check is left in at line", "float64 is used at line"):
        assert note in str(explanation)
    assert not out.any()
    plain = str(add[256].explain(out, out, out))
    assert "no checks" in plain and "float64" not in plain and "copied first" not in plain


def test_only_the_part_that_is_touched_is_copied(other_device):
    with other_device:
        text = str(shifted[128].explain(np.zeros(10**6), np.zeros(10**6), 5000))
    assert "moves 1.0 KiB to the device, and 1.0 KiB back" in text


def test_source_and_assembly_need_no_hardware():
    arguments = np.zeros((3, 100), np.float32)
    assert "kernel void add_kernel" in add[100].source(*arguments, backend="opencl")
    for backend in ("cpu", "cuda"):
        assert "out[i] = a[i] + b[i]" in add[100].source(*arguments, backend=backend)
    assert "add_kernel:" in add[100].assembly(*arguments, backend="cpu")
    with pytest.raises(ValueError, match="backend must be"):
        add[100].source(*arguments, backend="metal")


@needs_cuda_compiler
def test_exact_precision_is_not_fused_in_ptx():
    def axpy(a, b):
        i = ht.global_id()
        a[i] = a[i] * b[i] + b[i]

    arguments = np.zeros((2, 9), np.float32)
    assert "fma.rn" in ht.kernel(axpy)[9].assembly(*arguments, backend="cuda")
    assert "fma.rn" not in ht.kernel(precision="exact")(axpy)[9].assembly(
        *arguments, backend="cuda"
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", ["exp", "log", "sin", "cos", "tanh", "pow"])
def test_math_runs_in_simd_lanes(function, dtype):
    operands = "x[i], x[i]" if function == "pow" else "x[i]"
    kernel = ht.kernel(
        define(f"def f(x):\n    i = ht.global_id()\n    x[i] = math.{function}({operands})")
    )
    x = np.ones(99, dtype)
    assert f"{function}_{np.dtype(dtype)}x" in kernel[99].source(x, backend="cpu")
    if function not in ("sin", "cos"):  # those call the C library for huge angles
        assert "call" not in kernel[99].assembly(x, backend="cpu")


def test_a_long_kernel(hetero_device):
    lines = [f"    if x > {k % 7}:\n        x = x * 0.5 + a[{k % 5}]" for k in range(150)]
    function = define(
        "def long(out, a):\n    x = out[ht.global_id()]\n"
        + "\n".join(lines)
        + "\n    out[ht.global_id()] = x"
    )
    out = expected = np.arange(40.0)
    a = np.arange(5.0)
    for k in range(150):
        expected = np.where(expected > k % 7, expected * 0.5 + a[k % 5], expected)
    ht.kernel(function)[40](out, a)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("start", [0, 1])
def test_a_result_larger_than_the_cache_is_whole_at_any_alignment(start):
    a = np.arange(2**23 + 77, dtype=np.int32)
    room = np.full(len(a) + 2, -1, np.int32)
    with ht.device("cpu"):
        add[a.shape](room[start : start + len(a)], a, a)
    assert np.array_equal(room, np.concatenate([[-1] * start, 2 * a, [-1] * (2 - start)]))


def test_a_repeated_launch_tells_the_two_zeros_apart(hetero_device):
    @ht.kernel
    def put(out, value):
        out[ht.global_id()] = value

    out = ht.empty(3, np.float32)
    for value in (1.0, 1.0, 1.0, 0.0, -0.0, 0.0, 1.0):
        put[3](out, value)
        assert out.numpy().tobytes() == np.full(3, value, np.float32).tobytes()


def test_a_number_and_a_0d_array_take_turns_as_one_argument(hetero_device):
    @ht.kernel
    def scale(a, factor):
        a[ht.global_id()] *= factor

    a = np.ones(3, np.float32)
    for factor in (np.float32(2), np.array(3, np.float32), np.float32(5)):
        scale[3](a, factor)
    assert a.tolist() == [30] * 3


def test_new_defaults_are_used():
    def shift(a, by=1):
        a[ht.global_id()] += by

    kernel, a = ht.kernel(shift), np.zeros(2)
    kernel[2](a)
    shift.__defaults__ = (10,)
    kernel[2](a)
    assert a.tolist() == [11, 11]


class TestInAClass:
    def test_a_private_name_is_captured(self):
        __step = 4

        @ht.kernel
        def count(a):
            a[ht.global_id()] = __step

        count[2](a := np.zeros(2))
        assert a.tolist() == [4, 4]


def test_a_huge_float_is_packed_as_a_float32_infinity():
    block = struct.Struct("qfd0q")
    assert block.unpack(packer_of(block)(1, -1e300, 1e300)) == (1, -np.inf, 1e300)
