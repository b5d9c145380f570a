"""What users are told when something is wrong."""

import statistics
import sys
import traceback

import numpy as np
import pytest

import hetero as ht
from tests.helpers import add, define, gather


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("out[i] = missing", "`missing` is not defined"),
        ("out[i] = later; later = 1", "before it is ever set"),
        ("out[i] = a[i / 2]", "Use `//`"),
        ("out[i] = a[i, 0]", "too many"),
        ("out[i] = a + 1", "index it first"),
        ("out[i] = a[i] & 1", "It needs integers"),
        ("out[i] = np.True_ - np.True_", "bools are not integers"),
        ("out[i] = 1j", ".real"),
        ("out[i] = 'text'", "a number is needed"),
        ("out[i] = math.sin(1, 2)", "takes 1 argument"),
        ("out[i] = ht.global_id(1)", "no axis 1"),
        ("out[i] = (1, 2)[2]", "out of range"),
        ("out[i] = a[i] if i else (1, 2)", "same kind"),
        ("i, j = ht.global_id()", "several axes"),
        ("return 1", "Store the result"),
        ("import os", "outside the kernel"),
        ("for k in range(0, 9, 0): pass", "must not be zero"),
        ("add(out, a, a)", "plain Python functions"),
        ("out[i] = (np.sin, np.cos)[i](1)", "Call each function in its own branch"),
        ("out[i] = (abs if i else float)(1)", "Call each function in its own branch"),
        ("out[i] = BY_NUMBER[i](1)", "Call each function in its own branch"),
        ("out[i] = (a.dtype, np.dtype(int))[i].itemsize", "in its own branch of an `if`"),
        ("out[i] = a(i)", "To index, write [...]"),
        ("out[i] = np.finfo(a.dtype).size", "this finfo has no .size"),
        ("out[i] = ht.reduce(a)", "before or after the launch"),
        ("row = ht.zeros(3)", "np.zeros"),
        ("out[i] = np.longdouble(1)", "up to 64 bits"),
        ("out[i] = np.fft.fft(a)[0]", "Write a loop"),
        ("out[i] = mean((i, 2))", "`mean` of statistics cannot be called"),
    ],
)
def test_a_compile_error_shows_the_line_and_the_cure(line, advice):
    names = {"add": add, "BY_NUMBER": {0: abs}, "mean": statistics.mean}
    kernel = ht.kernel(
        define(f"def faulty(out, a):\n    i = ht.global_id()\n    {line}\n", **names)
    )
    with pytest.raises(ht.CompileError) as caught:
        kernel[3](np.zeros(3), np.zeros(3))
    _, place, shown, carets = str(caught.value).splitlines()
    assert advice in str(caught.value)
    assert (place.endswith("line 3"), shown.strip(), set(carets.strip())) == (True, line, {"^"})
    assert len(traceback.extract_tb(caught.value.__traceback__)) == 2
    assert caught.value.__cause__ is None


def test_an_error_in_a_helper_shows_the_call():
    def countdown(n):
        return countdown(n - 1) if n else 0

    @ht.kernel
    def caller(out):
        out[0] = countdown(out[0])

    with pytest.raises(
        ht.CompileError, match=r"(?s)no recursion.*called from.*out\[0\] = countdown"
    ):
        caller[1](np.zeros(1))


def test_a_kernel_that_was_made_a_method():
    class Model:
        @ht.kernel
        def bound(self, out):
            out[ht.global_id()] = self.value

        @staticmethod
        @ht.kernel
        def mended(out, value):
            out[ht.global_id()] = value

        def plain(self, out):
            out[0] = 1

    model, out = Model(), np.zeros(2)
    for mistake in (
        lambda: model.bound[2](out),
        lambda: model.bound[2](model, out),
        lambda: model.bound(out),
        lambda: ht.kernel(model.plain),
    ):
        with pytest.raises(TypeError, match=r"Leave out `self`, make it a @staticmethod"):
            mistake()
    model.mended[2](out, 3)
    assert out.tolist() == [3, 3]


def test_explain_gives_the_file_of_a_helper():
    pick = define("def pick(a, i):\n    return a[int(a[i])]")

    @ht.kernel
    def picks(out, a):
        out[int(a[0])] = pick(a, ht.global_id())

    notes = picks[3].explain(*np.zeros((2, 3), np.float32)).notes
    helper, own = (each for each in notes if "check" in each)
    assert f"line 2 of {pick.__code__.co_filename}: return a[" in helper
    assert f"line {picks.__wrapped__.__code__.co_firstlineno + 2}: out[" in own


def test_a_function_without_source():
    namespace = {}
    exec("def hidden(out): out[0] = 1", namespace)
    with pytest.raises(ht.CompileError, match="no source"):
        ht.kernel(namespace["hidden"])[1](np.zeros(1))


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**63)])
def test_an_index_error_names_everything_and_leaves_the_device_usable(hetero_device, bad):
    out, table, places = np.zeros(100), np.arange(5.0), np.full(100, -1)
    places[37] = bad
    place = r"helpers.py\", line \d+.*table\[places\[i\]\]"
    message = rf"(?s)`gather`: index {bad} .*`table`.*\(5,\).*{place}"
    for _ in range(4):
        with pytest.raises(IndexError, match=message):
            gather[100](out, table, places)
        gather[100](out, table, places * 0 + 2)
        assert (out == 2).all()


def test_a_store_out_of_range_touches_nothing(hetero_device):
    whole = ht.zeros(300)
    with pytest.raises(IndexError, match="`out`"):
        add[200](whole[100:200], ht.full(200, 1.0), ht.full(200, 1.0))
        ht.synchronize()
    assert not whole[:100].numpy().any() and not whole[200:].numpy().any()


def test_an_index_is_checked_against_its_own_axis(hetero_device):
    @ht.kernel
    def past_the_row(out):
        out[0, ht.global_id()] = 1

    with pytest.raises(IndexError, match=r"index 4 .* axis 1 .*\(3, 4\)"):
        past_the_row[5](np.zeros((3, 4)))


@pytest.mark.parametrize(
    "wait",
    [
        lambda a: a.numpy(),
        lambda a: a[0],
        lambda a: ht.synchronize(),
        lambda a: a.device.synchronize(),
    ],
)
def test_an_asynchronous_failure_is_raised_once_by_the_next_wait(hetero_device, wait):
    out, table, good = ht.zeros(4), ht.zeros(2), ht.zeros(4, int)
    with pytest.raises(IndexError, match=r"index 9 .*\(2,\)"):
        gather[4](out, table, ht.full(4, 9))
        gather[4](out, out[:3], good)
        wait(out)
    wait(out)


def test_assertions_and_unchecked_kernels(hetero_device):
    def positive(out, a):
        i = ht.global_id()
        assert a[i] > 0, 'needs {positive} "input" %d'
        out[i] = a[-1 - i]

    out, a = np.zeros(3), np.array([1.0, -1, 2])
    with pytest.raises(AssertionError, match=r'needs \{positive\} "input" %d'):
        ht.kernel(positive)[3](out, a)
    ht.kernel(checked=False)(positive)[3](out, a)
    assert out.tolist() == [2, -1, 1]


def test_a_narrow_total_gets_a_warning(hetero_device):
    @ht.kernel
    def total(out, x):
        t = 0
        for k in range(len(x)):
            t += x[k]
        out[0] = t

    out = np.zeros(1, int)
    with pytest.warns(ht.KernelWarning, match=r"(?s)int\(.*t \+= x\[k\]"):
        total[1](out, np.uint8([200, 100]))
    assert out[0] == 44
    total[1](out, np.int32([200, 100]))
    assert out[0] == 300


@pytest.mark.parametrize(
    ("b", "exception", "message"),
    [
        ([1, 2, 3], TypeError, r"`b` is a list.*np\.array"),
        (np.ma.zeros(3), TypeError, "`b` is a masked array"),
        (np.zeros(3, object), TypeError, "`b` is of type object"),
        (np.zeros(3, "M8[s]"), TypeError, "`b` is of type datetime64"),
        ({}, TypeError, "`b` is a dict"),
        (2**64, ValueError, "`b` .* does not fit int64"),
    ],
)
def test_wrong_arguments_name_the_parameter(b, exception, message):
    with pytest.raises(exception, match=message):
        add[3](np.zeros(3), np.zeros(3), b)


def test_wrong_calls():
    a = np.zeros(3)
    add[3](a, a, a)
    for attempt, exception, message in [
        (lambda: add[3](a, a), TypeError, "'b'"),
        (lambda: add[3](a, a, c=a), TypeError, "'b'|'c'"),
        (lambda: add(a, a, a), TypeError, r"add\[shape\]"),
        (lambda: add[3.0], TypeError, "int"),
        (lambda: add[-1], ValueError, "negative"),
        (lambda: add[(1,) * 9], ValueError, "at most 8"),
        (lambda: add[4, 32](a, a, a), ht.CompileError, r"\[blocks, threads\]"),
        (lambda: ht.kernel(precision="high"), ValueError, "precision"),
        (lambda: ht.kernel(group=0), ValueError, "group"),
        (lambda: ht.kernel(len), TypeError, "plain Python function"),
        (ht.global_id, ht.Error, "only inside a kernel"),
    ]:
        with pytest.raises(exception, match=message):
            attempt()


def test_an_axis_that_nobody_asks_about():
    @ht.kernel
    def first_axis(out):
        out[ht.global_id(0)] = 1

    first_axis[4, 1](np.zeros(4))
    with pytest.raises(ValueError, match=r"axis 1.*\[blocks, threads\]"):
        first_axis[4, 32](np.zeros(4))


def test_a_read_only_output_is_refused_before_anything_runs(hetero_device):
    @ht.kernel
    def both(first, second):
        first[0] = second[0] = 1

    first, second = np.zeros(1), np.zeros(1)
    for _ in range(3):
        both[1](np.zeros(1), second)
    second.flags.writeable = False
    with pytest.raises(ValueError, match="`second` is read-only"):
        both[1](first, second)
    assert first[0] == 0


def test_too_large_an_array(hetero_device):
    with pytest.raises(MemoryError, match=r"ht\.spread"):
        ht.empty(hetero_device.memory + 1, np.uint8)
    assert ht.zeros(2).numpy().tolist() == [0, 0]


def test_too_large_a_group(hetero_device):
    kernel = ht.kernel(group=2 * hetero_device.max_group_size)(add.__wrapped__)
    with pytest.raises(ht.DeviceError, match=f"most is {hetero_device.max_group_size}"):
        kernel[3](*np.zeros((3, 3)))


def test_a_loop_whose_test_always_fails(hetero_device):
    @ht.kernel
    def search(out, a):
        i, k, found = ht.global_id(), 0, 0.0
        while k < 4 and a[len(a)] == 0:
            k, found = k + 1, a[i]
        out[i] = found

    with pytest.raises(IndexError, match="index 3"):
        search[3](np.zeros(3), np.zeros(3))


def test_a_sliding_window_cannot_be_written(hetero_device):
    @ht.kernel
    def clear(a):
        a[ht.global_id()] = 0

    base = np.ones(12)
    window = np.lib.stride_tricks.sliding_window_view(base, 3, writeable=True)
    with pytest.raises(ValueError, match="overlap each other"):
        clear[window.shape](window)
    woven = np.lib.stride_tricks.as_strided(base, (3, 2), (16, 24))  # 0, 3, 2, 5, 4, 7
    clear[woven.shape](woven)
    assert np.flatnonzero(base == 0).tolist() == [0, 2, 3, 4, 5, 7]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the limit is that of Python 3.11")
def test_loops_that_nest_too_deeply():
    loops = "".join(" " * depth + f" for k{depth} in range(n):\n" for depth in range(19))
    deep = ht.kernel(define(f"def deep(a, n):\n{loops}{' ' * 20}a[ht.global_id()] += 1\n"))
    with pytest.raises(ht.CompileError, match="too deeply"), ht.device("cpu"):
        deep[2](np.zeros(2), 1)


@pytest.mark.parametrize("line", ["t = t + a[k] + a[k]", "t, u = t + a[k], 1"])
def test_a_narrow_total_is_seen_in_any_form(line):
    text = f"def total(out, a):\n t = 0\n for k in range(3):\n  {line}\n out[0] = t\n"
    with pytest.warns(ht.KernelWarning, match="wrap round"):
        ht.kernel(define(text))[1](np.zeros(1), np.ones(3, np.uint8))


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: ht.jit, "@ht.kernel"),
        (lambda: ht.zeros(3).get(), "numpy"),
        (lambda: add.explain, r"kernel\[shape\].explain"),
        (lambda: add[np.ones(3)], "its .shape"),
        (lambda: ht.zeros(3, 4), "one tuple"),
        (lambda: ht.array([1], "cpu"), "device="),
        (lambda: ht.Device("cpu"), r"ht.device\("),
        (lambda: ht.spread((64, 64)), "tile="),
        (lambda: ht.reduce(np.ones(3), np.sum), 'op="sum"'),
        (lambda: ht.List(int)[0], "numpy"),
    ],
)
def test_a_likely_mistake_is_told_its_cure(mistake, cure):
    with pytest.raises((TypeError, AttributeError), match=cure):
        mistake()


@pytest.mark.parametrize(
    ("call", "cure"), [("np.bincount(a)[0]", "np.zeros"), ("np.random.rand()", "ht.random")]
)
def test_a_call_that_kernels_lack_is_told_its_cure(call, cure):
    with pytest.raises(ht.CompileError, match=cure):
        ht.kernel(define(f"def f(a):\n    a[ht.global_id()] = {call}"))[1](np.zeros(1))
