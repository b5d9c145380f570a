import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetero as ht
from tests.helpers import define
from tests.spreading.images import (
    SHAPE,
    Watched,
    clamped,
    image,
    increase,
    moved,
    periodic,
    stepped,
)
from tests.spreading.test_spread import MIRRORED, STENCIL, faulty, kernel_of

TILE = (16, 32)


@pytest.mark.parametrize(("step", "mode"), [(clamped, "edge"), (periodic, "wrap")])
def test_halos_add_up_and_nothing_else_moves(hetero_device, step, mode):
    a, out = Watched(image()), np.zeros(SHAPE, "i4")
    with ht.spread([hetero_device], tile=(10, 15), memory=6000) as run:
        first, second = (run.temporary(SHAPE, "i4") for _ in "ab")
        step[SHAPE](first, a)
        step[SHAPE](second, first)
        assert not a.reads and (first.shape, first.dtype) == (SHAPE, np.int32)
        step[SHAPE](out, second)
    assert np.array_equal(out, stepped(image(), mode, 3)) and sum(run.tiles.values()) == 42
    assert moved(run, "read") <= 42 * 16 * 21 * 4 and moved(run, "download") <= out.nbytes


STEPS = [
    (kernel_of(text), shape)
    for text, shape in {
        "r = 2\n" + STENCIL.format(MIRRORED): SHAPE,
        "out[i, j] = a[i - 1, (j + 3) % w] - a[i, j]": SHAPE,
        "out[h - 1 - i, j] = a[i // 2, j] + 1": SHAPE,
        "out[i, j] += a[j % h, i]": SHAPE,
        "out[i + 1, j + 1] = a[i, j] - a[i + 2, j + 2]": (68, 88),
        "if a[i, j] % 3:\n    out[i, j] = a[i, 0]": SHAPE,
        "out[2 * i, j] = a[i, j]\nout[2 * i + 1, j] = 5": (35, 90),
        "for k in range(w):\n    out[i, k] = a[i, w - 1 - k] + j": (70, 1),
        "ht.atomic_add(out, (a[i, j] % h, 4), 1)": SHAPE,
        "n = j * h + i\nout[n // w, n % w] += a[i, j]": SHAPE,
    }.items()
]


@settings(max_examples=settings().max_examples // 2)
@given(
    st.data(), st.sampled_from([None, (9, 90), (16, 32)]), st.sampled_from([np.copy, Watched, None])
)
def test_any_program_gives_what_whole_arrays_give(data, tile, kind):
    """Each new array is a temporary or a real one, which `kind` makes. None stands for resident."""
    with ht.spread(ht.devices(), tile=tile) as run:
        plain, arrays = [image()], [(kind or run.array)(image())]
        for is_last in [False] * data.draw(st.integers(0, 3)) + [True]:
            is_real = is_last or data.draw(st.integers(0, 3)) == 0
            plain.append(np.zeros(SHAPE, "i4"))
            arrays.append((kind or run.array)(plain[-1]) if is_real else run.temporary(SHAPE, "i4"))
            for step, shape in data.draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=2)):
                source = -2 if is_last else data.draw(st.integers(0, len(arrays) - 2))
                step[shape](arrays[-1], arrays[source])
                with ht.device("cpu"):
                    step[shape](plain[-1], plain[source])
        assert np.array_equal(getattr(arrays[-1], "array", arrays[-1]), plain[-1])


@ht.kernel(group=(2, 8))
def halved(out, a, scale):
    i, j = ht.global_id()
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j].low = a[2 * i, 2 * j] * scale
        out[i, j].z = complex(a[2 * i + 1, 2 * j + 1], ht.group_id(0))


@ht.kernel
def flattened(out, a, found):
    n = ht.global_id()
    i, j = divmod(n, a.shape[1])
    out[n] = a[i, j].low + a[i, j].z.real - a[i, j].z.imag
    if n % 3:
        found.append(a[i, j].low)


def test_launches_of_other_shapes_with_groups_records_and_lists(hetero_device):
    out, found, a = np.zeros(35 * 45, "f4"), ht.List(np.int32), image()
    with ht.spread([hetero_device], tile=200) as run:
        small = run.temporary((35, 45), [("low", "i4"), ("z", "c8")])
        halved[36, 48](small, a, 3)
        flattened[out.shape](out, small, found)
    expected = 3 * a[::2, ::2] + a[1::2, 1::2] - np.arange(35)[:, None] // 2
    assert np.array_equal(out, expected.ravel()) and len(found) == 35 * 30


def test_a_small_temporary_that_all_tiles_need_is_computed_once(hetero_device):
    a, out = Watched(image()), np.zeros(SHAPE, "i4")
    with ht.spread([hetero_device], tile=TILE, memory=10_000) as run:
        counts = run.temporary(60, "i4")
        kernel_of("ht.atomic_add(out, a[i, j], 1)")[SHAPE](counts, a)
        kernel_of("out[i, j] = b[a[i, j]]", "out, a, b")[SHAPE](out, a, counts)
    assert np.array_equal(out, np.bincount(image().ravel())[image()])
    assert (a.counts(a.reads) == 2).all()


def test_a_launch_may_write_a_temporary_and_a_real_array(hetero_device):
    both = kernel_of("out[i, j] = a[i, j] + 1\nreal[i, j] = -a[i, j]", "out, real, a")
    real, out = np.zeros((2, *SHAPE), "i4")
    with ht.spread([hetero_device], tile=TILE) as run:
        both[SHAPE](middle := run.temporary(SHAPE, "i4"), real, image())
        assert np.array_equal(real, -image())
        real[...] = 0
        clamped[SHAPE](out, middle)
    assert np.array_equal(out, stepped(image() + 1)) and not real.any()


def test_a_temporary_serves_each_round_of_a_loop():
    old, new = image(), image()
    with ht.spread("cpu", tile=TILE) as run:
        middle = run.temporary(SHAPE, "i4")
        for number in range(3):
            clamped[SHAPE](middle, old)
            increase[SHAPE](middle, number)
            clamped[SHAPE](new, middle)
            old, new = new, old
    expected = image()
    for number in range(3):
        expected = stepped(stepped(expected) + number)
    assert np.array_equal(old, expected)


def test_what_a_deferred_launch_needs_cannot_be_written():
    a, out = image(), image()
    with ht.spread("cpu", tile=TILE) as run:
        first, second = (run.temporary(SHAPE, "i4") for _ in "ab")
        with pytest.raises(ht.Error, match="`a` is a temporary that has not been written"):
            clamped[SHAPE](out, first)
        clamped[SHAPE](first, a)
        clamped[SHAPE](second, first)
        for write in (
            lambda: increase[9](a[3]),
            lambda: clamped[SHAPE](a, first),
            lambda: clamped[SHAPE](first, second),
            lambda: ht.scan(out, out=a.reshape(-1)),
        ):
            with pytest.raises(ht.Error, match="deferred launch of `clamped` still needs"):
                write()
        with pytest.raises(ht.Error, match="overwrites its own input"):
            clamped[SHAPE](second, second)
        with pytest.raises(ht.Error, match="each other's writes"):
            kernel_of("out[i, j] += out[i - 1, j]", "out")[SHAPE](second)
        clamped[SHAPE](out, second)
        increase[SHAPE](a)
        with pytest.raises(ht.Error, match="cannot be computed any more"):
            clamped[SHAPE](out, second)
    assert np.array_equal(out, stepped(image(), times=3)) and np.array_equal(a, image() + 1)


def test_a_temporary_is_valid_only_in_its_block():
    with ht.spread("cpu") as run:
        clamped[SHAPE](middle := run.temporary(SHAPE, "i4"), image())
        with pytest.raises(TypeError, match="never exists whole"):
            np.asarray(middle)
    with pytest.raises(TypeError, match=r"only inside ht\.spread"):
        clamped[SHAPE](image(), middle)
    with pytest.raises(ht.Error, match="only in the block that made it"), ht.spread("cpu"):
        clamped[SHAPE](image(), middle)
    with pytest.raises(ht.Error, match="only inside the block"):
        run.temporary(SHAPE, "i4")


def test_failures_in_an_early_launch(other_device):
    out, devices = image(), [faulty(other_device, "launch", 0), "cpu"]
    with ht.spread(devices, tile=TILE) as run:
        clamped[SHAPE](middle := run.temporary(SHAPE, "i4"), image())
        with pytest.warns(ht.KernelWarning, match="injected"):
            kernel_of("out[i, j] += a[i, j]")[SHAPE](out, middle)
    assert np.array_equal(out, image() + stepped(image()))
    with ht.spread([other_device], tile=TILE) as run:
        kernel_of("out[i, j] = a[i + 1, j]")[SHAPE](middle := run.temporary(SHAPE, "i4"), out)
        with pytest.raises(IndexError, match=r"a\[i \+ 1, j\]"):
            clamped[SHAPE](image(), middle)


FLAT = {
    "out[n // w, n % w] += n": True,
    "y, x = divmod(n, w)\nout[y, x] += n": True,
    "y = n // w\nout[y, n - y * w] *= 3": True,
    "out[n % h, n // h] += n": True,
    "cube[n // 900, n // 30 % 30, n % 30] += n": True,
    "cube[n // 30 // 30, n % 900 // 30, n % 30] += n": True,
    "out[n // w, n % 45] += 1": False,
    "out[n // w % 35, n % w] += 1": False,
    "out[n // w, n % w] += out[n % h, n // h]": False,
    "out[n // w, n % w] += out[(n + 1) // w % h, (n + 1) % w]": False,
}


@pytest.mark.parametrize("text", FLAT)
def test_updates_by_a_flat_index(text):
    body = f"n = ht.global_id()\nh, w = out.shape\n{text}".replace("\n", "\n    ")
    launcher = ht.kernel(define(f"def work(out, cube):\n    {body}"))[6300]
    plain, spread = ([image(), image((7, 30, 30))] for _ in "ab")
    with ht.spread(ht.devices(), tile=400):
        if not FLAT[text]:
            with pytest.raises(ht.Error, match="each other's writes"):
                launcher(*spread)
            return
        launcher(*spread)
    with ht.device("cpu"):
        launcher(*plain)
    assert all(map(np.array_equal, plain, spread))


def test_a_nested_spread_and_matvec_cannot_write_what_is_needed():
    a, b = image(), image(70)
    with ht.spread(["cpu"]) as run:
        first, second = run.temporary(SHAPE, "i4"), run.temporary((70, 1), "i4")
        clamped[SHAPE](first, a)
        clamped[70, 1](second, b[:, None])
        with pytest.raises(ht.Error, match="still needs"), ht.spread(["cpu"]):
            increase[SHAPE](a)
        with pytest.raises(ht.Error, match=r"matvec writes out, which.*still needs"):
            ht.linalg.matvec(a, a[0], out=b)
        assert ht.reduce(first) == stepped(image()).sum() and np.array_equal(b, image(70))


def test_writes_that_wrap_round_need_only_their_own_work_items(hetero_device):
    a, out = Watched(image()), np.zeros(SHAPE, "i4")
    with ht.spread([hetero_device], tile=(10, 90)) as run:
        kernel_of("out[(i + 1) % h, j] = a[i, j]")[SHAPE](pushed := run.temporary(SHAPE, "i4"), a)
        periodic[SHAPE](out, pushed)
    assert np.array_equal(out, stepped(np.roll(image(), 1, 0), "wrap"))
    assert a.counts(a.reads).max() == 2
