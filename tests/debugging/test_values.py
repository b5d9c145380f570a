import math
import sys

import numpy as np
import pytest

import hetero as ht
from tests.debugging.test_races import TILE, arrays, kernel_of
from tests.helpers import python, script


@ht.kernel
def copy(to, source):
    to[ht.global_id()] = source[ht.global_id()]


@pytest.mark.parametrize("dtype", ["?", "u1", "f4", "c8"])
def test_an_unset_element_of_empty_is_found(hetero_device, dtype):
    before, ones = ht.empty(20, dtype), ht.array(np.ones(20, dtype))
    with ht.debug():
        for a in before, ht.empty(20, dtype):
            copy[10](a[::2], ones)
            a[1] = 0
            copy[3](ones, a)
            assert a[::3].numpy().shape == (7,)
            with pytest.raises(ht.DebugError, match=r"`source\[3\]`, which is unset") as caught:
                copy[5](ones, a)
            assert caught.value.items == ((3,),)
        with ht.debug(unset=False):
            copy[5](ones, a)


WRITERS = {
    "fill": lambda a: a.__setitem__(..., 1),
    "upload": lambda a: ht.copy(a, np.ones(20, "f4")),
    "copy": lambda a: ht.copy(a, ht.full(20, np.float32(1))),
    "kernel": lambda a: [copy[20](a, ht.full(20, np.float32(1))) for _ in range(3)],
    "expression": lambda a: a.__setitem__(..., ht.zeros(20, "f4") + 1),
    "scan": lambda a: ht.scan(ht.full(20, np.float32(1)), "max", out=a),
    "elements": lambda a: [a.__setitem__(each, 1) for each in range(20)],
}


@pytest.mark.parametrize("write", WRITERS)
def test_any_write_sets_elements_in_the_block_or_outside(hetero_device, write):
    first, second, out = ht.empty(20, "f4"), ht.empty(20, "f4"), np.zeros(40, "f4")
    WRITERS[write](first)
    with ht.debug():
        WRITERS[write](second)
        copy[20](out, first)
        copy[20](out[20:], second)
    assert out.all()


def test_a_missing_fill_before_atomics_or_a_reduction(hetero_device):
    with ht.debug():
        with pytest.raises(ht.DebugError, match="unset"):
            kernel_of("ht.atomic_add(a, b[i], 1)")[64](ht.empty(80, "i4"), arrays()[1])
        with pytest.raises(ht.DebugError, match="unset"):
            ht.reduce(ht.empty(80, "i4"))


@pytest.mark.parametrize(
    ("body", "element"),
    [
        (TILE + "if k != 3:\n    t[k] = 1\nht.barrier()\na[i] = t[15 - k]", (3,)),
        (
            "for r in range(2):\n    t = ht.private_array((2, 3), np.int32)\n"
            "    t[1, r] = 1\n    a[i] += t[1, 0]",
            (1, 0),
        ),
    ],
)
def test_unset_local_and_private_elements(hetero_device, body, element):
    with pytest.raises(ht.DebugError, match="unset") as caught, ht.debug():
        kernel_of(body, 16)[64](*arrays())
    assert (caught.value.array, caught.value.element) == ("t", element)


def root(x):
    return math.sqrt(x - 1)


@ht.kernel
def hidden(out, x):
    i = ht.global_id()
    out[i] = min(1.0, 2 * root(x[i]) + 1)


def test_the_first_nan_is_found_although_min_hides_it(hetero_device):
    x = np.array([2, np.nan, 0.5, 5], "f4")
    with pytest.raises(ht.DebugError, match=r"work-item 2 makes a NaN, as sqrt\(-0.5\)") as caught:
        with ht.debug():
            hidden[4](x.copy(), x)
    assert caught.value.lines == ((__file__, root.__code__.co_firstlineno + 1),)
    with ht.debug():
        hidden[2](x.copy(), x)  # a NaN that is given is not a new one
    with ht.debug(nans=False):
        hidden[4](x.copy(), x)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("a[i] / a[i]", "0.0 / 0.0"),
        ("a[i] * math.inf + 1", r"0.0 \* inf"),
        ("b[int(a[i] % 0) + 99]", "0.0 % 0.0"),
    ],
)
def test_a_nan_comes_with_its_operands(hetero_device, text, formula):
    with pytest.raises(ht.DebugError, match=formula), ht.debug():
        kernel_of(f"a[i] = {text}")[4](*arrays("f4"))


def test_floats_are_rounded_as_in_a_plain_run(hetero_device):
    kernel = kernel_of("x = a[i]\nfor k in range(3):\n    x = x * b[i] + 0.3 * a[i]\na[i] = x / 3")
    plain = np.random.default_rng(0).random((2, 80), "f4")
    with ht.debug():
        kernel[80](*(checked := plain.copy()))
    kernel[80](*plain)
    assert np.array_equal(checked, plain)


@pytest.mark.parametrize("text", ["b * b * i", "b**i", "b << 11 * i", "(b << 31) + i * (b << 30)"])
def test_a_python_int_that_wraps_is_warned_of(hetero_device, text):
    kernel, out = kernel_of(f"a[i] = {text}"), np.zeros(4, "i8")
    with ht.debug():
        kernel[2](out, 2**31)
        with pytest.warns(ht.KernelWarning, match="passed 64 bits") as caught:
            kernel[4](out, 2**31)
    exact = eval(text, {"b": 2**31, "i": 3})
    assert caught[0].lineno == 3 and out[3] == (exact + 2**63) % 2**64 - 2**63


def test_numpys_ints_wrap_in_silence(hetero_device):
    with ht.debug():
        kernel_of("a[i] = b * b * 8")[1](out := np.ones(1, "i8"), np.int64(2**31))
    assert out[0] == 0


def reflected(tile, k):
    if k == 1:
        breakpoint()
    return tile[3 - k]


@ht.kernel(group=4)
def turn(out, a, counts):
    i, k, tile = ht.global_id(), ht.local_id(), ht.local_array(4, np.float32)
    tile[k] = a[i]
    ht.barrier()
    out[i] = reflected(tile, k) + ht.group_scan(1)
    ht.atomic_add(counts, ht.group_id(), 1)


def test_a_breakpoint_sees_the_kernels_frames(hetero_device, monkeypatch):
    seen = []

    def hook():
        frame = sys._getframe(1)
        seen.append(
            (frame.f_code.co_name, frame.f_back.f_locals["i"], frame.f_locals["tile"].sum())
        )

    monkeypatch.setattr(sys, "breakpointhook", hook)
    out, a, counts = ht.zeros(8, "f4"), np.arange(8, dtype="f4"), ht.zeros(2, "i4")
    with pytest.raises(ht.CompileError, match=r"with ht\.debug\(\)"):
        turn[8](out, a, counts)
    with ht.debug():
        turn[8](out, a, counts)
    assert seen == [("reflected", 1, 6), ("reflected", 5, 22)]
    assert out.numpy().tolist() == [4] * 4 + [8] * 4 and counts.numpy().tolist() == [4, 4]


def test_quitting_the_debugger_ends_the_launch(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), ht.debug():
        turn[8](np.zeros(8, "f4"), np.zeros(8, "f4"), counts := np.zeros(2, "i4"))
    assert counts.tolist() == [0, 0]
    with pytest.raises(ht.Error, match="only inside a kernel"):
        ht.global_id()


def test_a_whole_process_or_test_run_can_be_debugged(tmp_path):
    text = """
        from concurrent.futures import ThreadPoolExecutor

        @ht.kernel
        def racy(a):
            a[0] = ht.global_id()

        def test_it():
            ThreadPoolExecutor().submit(racy[4], np.zeros(1)).result()

        if __name__ == "__main__":
            test_it()
        """
    path = script(tmp_path, text, "test_racy.py")
    assert "DebugError" in python(path, check=False, HETERO_DEBUG=1).stderr
    assert "DebugError" in python("-m", "pytest", "--hetero-debug", path, check=False).stdout
    assert not python(path, HETERO_DEBUG=0).stderr


def test_its_options_are_checked():
    with pytest.raises(TypeError, match="nans must be True or False"):
        ht.debug(nans="no")


def test_a_nan_that_the_library_makes_and_drops_is_no_alarm(hetero_device):
    kernel = kernel_of("a[i, 0] = np.linalg.svd(b[i])[1][0] + np.linalg.det(b[i])")
    with ht.debug():
        kernel[2](out := np.ones((2, 1), "f4"), np.float32([np.zeros((2, 2)), 3 * np.eye(2)]))
    assert np.allclose(out, [[0], [12]])


def test_it_can_be_entered_again_and_teaches_the_dispatcher_nothing(monkeypatch):
    monkeypatch.delenv("HETERO_DEVICE", raising=False)
    kernel, debugging, given = kernel_of("a[i] = b[i]"), ht.debug(), arrays()
    before = str(kernel[64].explain(*given))
    for _ in range(3):
        with debugging:
            kernel[64](*given)
    assert str(kernel[64].explain(*given)) == before and np.array_equal(
        given[0][:64], given[1][:64]
    )
