import errno
import itertools
import re

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.support.sizes import memory_limit
from tests.helpers import python, script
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
from tests.spreading.test_spread import UPDATE, WRITES, faulty, kernel_of

zarr, h5py, tifffile = map(pytest.importorskip, ["zarr", "h5py", "tifffile"])


@pytest.fixture
def stored(tmp_path):
    """Makes a Zarr array on disk with those values."""
    numbers = itertools.count()

    def make(values, chunks=(16, 32), **options):
        path = tmp_path / f"{next(numbers)}.zarr"
        return zarr.create_array(path, data=values, chunks=chunks, **options)

    return make


def test_each_library_is_read_and_written(hetero_device, stored, tmp_path):
    dask_array = pytest.importorskip("dask.array")
    tifffile.imwrite(tmp_path / "a.tif", image(), tile=(32, 32), compression="zlib")
    with h5py.File(tmp_path / "a.h5", "w") as file, tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        pairs = [
            (stored(image(), (8, 8), shards=(32, 16)), zarr.open(tiff.aszarr(), mode="r")),
            (stored(image(), zarr_format=2, order="F"), dask_array.from_array(image(), (9, 40))),
            (
                file.create_dataset("plain", SHAPE, ">i4"),
                file.create_dataset("packed", data=image().astype(">i4"), compression="gzip"),
            ),
        ]
        for out, a in pairs:
            with ht.spread([hetero_device], memory="40kB") as run:
                clamped[SHAPE](out, a)
            assert np.array_equal(out[:], stepped(image())) and sum(run.tiles.values()) > 2
            assert moved(run, "read") > moved(run, "write") == image().nbytes


@pytest.mark.parametrize("tile", [None, (7, 11)])
def test_each_chunk_is_read_once_and_written_once(stored, tile):
    a, out = Watched(stored(image())), Watched(stored(image(seed=1), (20, 25)))
    with ht.spread(ht.devices(), tile=tile, memory="1MB"):
        periodic[SHAPE](out, a)
    assert np.array_equal(out.array[:], stepped(image(), "wrap")) and not out.reads
    assert (a.counts(a.reads) == 1).all() and (out.counts(out.writes) == 1).all()
    assert all(rows.start % 20 == columns.start % 25 == 0 for rows, columns in out.writes)


def test_a_wide_image_goes_in_bands_so_that_chunks_are_seldom_read_again():
    values = image((128, 4096))
    a, out = Watched(values, (16, 16)), Watched(np.zeros_like(values), (16, 16))
    with ht.spread("cpu", memory=values.nbytes // 8):
        clamped[a.shape](out, a)
    assert np.array_equal(out.array, stepped(values)) and a.counts(a.reads).mean() < 1.5


def test_tiles_follow_the_chunks_of_an_interior(stored):
    inner = kernel_of("out[i + 1, j + 1] = a[i, j] + a[i + 2, j + 2]")
    out, expected = Watched(stored(image(seed=1))), image(seed=1)
    with ht.spread("cpu", memory="30kB") as run:
        inner[68, 88](out, image())
    expected[1:-1, 1:-1] = image()[:-2, :-2] + image()[2:, 2:]
    assert np.array_equal(out.array[:], expected) and len(out.writes) == run.tiles["cpu"] > 2


@pytest.mark.parametrize("name", WRITES)
def test_tiles_that_share_chunks_lose_nothing(stored, name):
    launcher, plain = kernel_of(WRITES[name])[SHAPE], [image() + 1, image()]
    arrays = [stored(each, (40, 40)) for each in plain]
    with ht.device("cpu"):
        launcher(*plain)
    with ht.spread(ht.devices(), tile=(15, 32), memory="60kB"):
        launcher(*arrays)
    assert all(np.array_equal(one[:], other) for one, other in zip(arrays, plain))


def test_an_array_that_is_opened_twice_is_read_as_it_was(stored, tmp_path):
    a = stored(image())
    with h5py.File(tmp_path / "a.h5", "w") as file, ht.spread("cpu", tile=(16, 32)):
        file["a"] = image()
        clamped[SHAPE](a, zarr.open(tmp_path / "0.zarr", mode="r"))
        clamped[SHAPE](file["a"], file["a"])
        assert np.array_equal(a[:], stepped(image())) and np.array_equal(file["a"], a[:])


def test_records_tuples_tables_and_lists(hetero_device, tmp_path):
    work = kernel_of(
        "out[i, j].pair[1] = out[i, j].tag * a[0][()] + a[1][j]\nif i == j:\n    found.append(i)",
        "out, a, found",
    )
    records, found = np.ones(SHAPE, [("tag", "u1"), ("pair", "f4", 2)]), ht.List(np.int64)
    records["tag"] = image()
    with h5py.File(tmp_path / "a.h5", "w") as file, ht.spread([hetero_device], tile=(16, 32)):
        file["out"], file["two"], file["row"] = records, np.float32(2), np.arange(90, dtype="f4")
        work[SHAPE](file["out"], (file["two"], row := Watched(file["row"])), found)
        records["pair"][..., 1] = image() * 2 + np.arange(90)
        assert np.array_equal(file["out"], records) and len(found) == 70 and row.reads


def test_what_cannot_be_used_is_refused(stored, tmp_path):
    a, dask_array = stored(image()), pytest.importorskip("dask.array")
    for call in (lambda: increase[SHAPE](a), lambda: ht.reduce(a), lambda: ht.scan(image(), out=a)):
        with pytest.raises(TypeError, match=r"only inside ht\.spread"):
            call()
    wrong = Watched(np.ones(SHAPE))
    wrong.dtype = np.dtype("i4")
    for array, error, words in [
        (zarr.open(tmp_path / "0.zarr", mode="r"), ValueError, "read-only"),
        (dask_array.ones(SHAPE), ValueError, "read-only"),
        (dask_array.ones(9)[dask_array.ones(9) > 0], TypeError, "known lengths"),
        (Watched(np.full(SHAPE, "text")), TypeError, "which kernels do not have"),
        (Watched(np.ma.masked_less(image(), 5)), TypeError, "masked"),
        (wrong, TypeError, "came with shape .* and type float64"),
    ]:
        with pytest.raises(error, match=words), ht.spread("cpu"):
            increase[SHAPE](array)
    assert np.array_equal(a[:], image())


def test_chunks_of_the_fill_value_take_no_file(stored, tmp_path):
    a = stored(np.where(np.arange(70)[:, None] < 16, -1, image()), fill_value=0)
    with ht.spread("cpu", tile=(16, 32)):
        increase[SHAPE](a)
    assert not a[:16].any() and len([*tmp_path.glob("0.zarr/c/*/*")]) == 4 * 3


def test_sizes_as_text():
    texts = ["1GB", "512 MiB", "1.5kb", " 2e3 ", "64k", "7 B"]
    assert [*map(memory_limit, texts)] == [10**9, 2**29, 1500, 2000, 64_000, 7]


# --- faults


def failing(wanted, calls, error):
    numbers = itertools.count()

    def before(kind, index):
        if kind == wanted and next(numbers) in calls:
            raise error

    return before


def done_in(text):
    done = np.zeros(SHAPE, bool)
    for ends in re.findall(
        r"\[(\d+):(\d+), (\d+):(\d+)\]", text.split("are done:")[1].split(".")[0]
    ):
        top, bottom, left, right = map(int, ends)
        done[top:bottom, left:right] = True
    return done


def test_a_read_that_fails_now_and_then_is_tried_again(stored):
    a = Watched(stored(image()), before=failing("read", (2, 5, 6), TimeoutError()))
    with ht.spread(ht.devices(), tile=(16, 32)):
        increase[SHAPE](a)
    assert np.array_equal(a.array[:], image() + 1)


def test_a_broken_chunk_raises_the_stores_error_and_says_what_is_done(stored, tmp_path):
    a = stored(image())
    (tmp_path / "0.zarr/c/4/2").write_bytes(b"broken")
    with pytest.raises(RuntimeError) as caught, ht.spread("cpu", tile=(16, 32)):
        increase[SHAPE](a)
    reading, state = caught.value.__notes__
    assert "reading `a` at [64:70, 64:90]" in reading
    assert np.array_equal(a[:64] - image()[:64], done_in(state)[:64])


@pytest.mark.parametrize("tile", [(16, 32), (10, 20)])
def test_a_full_disk_says_which_part_is_done(stored, tile):
    full = OSError(errno.ENOSPC, "No space left on device")
    a = Watched(stored(image()), before=failing("write", range(7, 99), full))
    with (
        pytest.raises(ht.Error, match="No space left") as caught,
        ht.spread(ht.devices(), tile=tile),
    ):
        increase[SHAPE](a)
    assert caught.value.errno == errno.ENOSPC and caught.value.__cause__ is full
    assert np.array_equal(a.array[:] - image(), done_in(str(caught.value))) and len(a.writes) == 7


def test_a_failed_device_repeats_no_update(other_device, stored):
    out, a, plain = stored(image()), stored(image()), [image(), image()]
    with ht.device("cpu"):
        UPDATE[SHAPE](*plain)
    devices = [faulty(other_device, "launch", 0), "cpu"]
    with pytest.warns(ht.KernelWarning, match="injected"), ht.spread(devices, tile=(10, 30)):
        UPDATE[SHAPE](out, a)
    assert np.array_equal(out[:], plain[0]) and np.array_equal(a[:], plain[1])


def test_ctrl_c_leaves_no_chunk_half_written(tmp_path):
    path = script(
        tmp_path,
        """
        import os, signal, sys, time, zarr
        from tests.spreading.images import Watched, increase

        class Slow(Watched):
            def __setitem__(self, index, values):
                self.array[index] = -1
                self.writes.append(index)
                if len(self.writes) == 5:
                    os.kill(os.getpid(), signal.SIGINT)
                    time.sleep(0.8)
                self.array[index] = values

        signal.signal(signal.SIGINT, signal.default_int_handler)
        a = Slow(zarr.create_array(sys.argv[1], shape=(64, 64), chunks=(16, 16), dtype="i4"))
        try:
            with ht.spread("cpu", tile=(10, 10)):
                increase[a.shape](a)
        except KeyboardInterrupt:
            os._exit(0)
        """,
    )
    python(path, tmp_path / "a.zarr")
    sums = zarr.open(tmp_path / "a.zarr")[:].reshape(4, 16, 4, 16).sum((1, 3))
    assert sorted(sums.flat) == [0] * 11 + [256] * 5


def test_memory_does_not_grow_with_the_store(tmp_path):
    path = script(
        tmp_path,
        """
        import re, sys, zarr
        from tests.spreading.images import clamped
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        for side in (2048, 8192):
            a, out = (
                zarr.create_array(
                    f"{sys.argv[1]}/{name}{side}", shape=(side, side), chunks=(512, 512),
                    dtype="i4", fill_value=1,
                )
                for name in "ab"
            )
            with ht.spread("cpu", memory="32 MiB") as run:
                clamped[a.shape](middle := run.temporary(a.shape, "i4"), a)
                clamped[a.shape](out, middle)
                print(ht.reduce(out) // side**2, peak())
        """,
    )
    _, small, mean, large = map(int, python(path, tmp_path).stdout.split())
    assert mean == 25 and large - small < 64 * 1024


@pytest.mark.parametrize("in_dict", [True, False])
def test_an_array_in_any_store_is_known_when_it_is_opened_again(in_dict, tmp_path):
    store = {} if in_dict else f"memory://{tmp_path.name}.zarr"
    first = zarr.create_array(store, data=image(), chunks=(16, 32))
    with ht.spread(["cpu"], tile=(16, 32)):
        clamped[SHAPE](first, zarr.open_array(store, mode="r"))
    assert np.array_equal(first[...], stepped(image()))


def test_an_array_that_is_made_again_is_read_as_it_is_now(tmp_path):
    with ht.spread(["cpu"]) as run:
        out = run.array(image())
        for fill, chunks in (1, (8, 8)), (5, (8, 8)), (5, (16, 16)):
            options = {"shape": SHAPE, "dtype": "i4", "chunks": chunks, "fill_value": fill}
            zarr.create_array(tmp_path, overwrite=True, **options)[0] = fill + 1
            opened = zarr.open_array(tmp_path, mode="r")
            clamped[SHAPE](out, opened)
            assert np.array_equal(out, stepped(opened[...]))


def test_writing_two_edges_leaves_the_middle_alone(hetero_device):
    a, expected = Watched(image(), (10, 10)), image()
    with ht.spread([hetero_device]):
        kernel_of("out[0, j] = 1\nout[-1, j] += 2")[1, 90](a, image())
    expected[0], expected[-1] = 1, expected[-1] + 2
    assert np.array_equal(a.array, expected) and not a.counts(a.reads + a.writes)[10:-10].any()


def test_chunks_that_are_decoded_again_and_again_are_warned_of(monkeypatch):
    monkeypatch.setattr("hetero.spreading.tiling.feeds._CHEAP_BYTES", 0)
    a, out = Watched(image(), (1, 90)), Watched(image(), (70, 1))
    with pytest.warns(ht.KernelWarning, match="`a` has been read 4 times over.*more memory"):
        with ht.spread(["cpu"], memory=8000):
            clamped[SHAPE](out, a)
    assert np.array_equal(out.array, stepped(image()))


def test_matvec_takes_every_kind_of_array(hetero_device, stored):
    matrix, vector = image((40, 700)), image(700)
    with ht.spread([hetero_device], memory="100kB") as run:
        increase[matrix.shape](temporary := run.temporary(matrix.shape, "i4"), 2)
        for each in stored(matrix), run.array(matrix):
            assert np.array_equal(ht.linalg.matvec(each, stored(vector, (64,))), matrix @ vector)
        assert np.array_equal(ht.linalg.matvec(temporary, vector), np.full(40, 2 * vector.sum()))
