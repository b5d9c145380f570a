import numpy as np
import pytest

import hetero as ht
from tests.spreading.images import SHAPE, Watched, clamped, image, stepped

CUBE = image((9, 20, 30))


def last_odd(a, b):
    """It is associative, but does not commute."""
    return b if b % 2 else a


def kinds_of(values, run):
    return values, Watched(values, (4, 8, 8)[-values.ndim :]), run.array(values)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("op", ["sum", last_odd])
def test_reductions_give_what_one_device_gives(op, axis):
    expected = ht.reduce(CUBE, op, axis=axis)
    with ht.spread(ht.devices(), tile=(4, 7, 16)) as run:
        results = [ht.reduce(each, op, axis=axis) for each in kinds_of(CUBE, run)]
    assert all(type(e) is type(expected) and e.dtype == expected.dtype for e in results)
    assert all(np.array_equal(each, expected) for each in results) and sum(run.tiles.values()) >= 54


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("op", ["sum", last_odd])
def test_scans_give_what_one_device_gives(op, exclusive):
    options = {"exclusive": exclusive, "identity": 0}
    expected, out = ht.scan(CUBE, op, **options), Watched(np.zeros(CUBE.size, "i8"), (500,))
    with ht.spread(ht.devices(), memory=20_000) as run:
        results = [ht.scan(each, op, **options) for each in kinds_of(CUBE, run)]
        assert ht.scan(CUBE, op, out=out, **options) is out
    assert all(e.dtype == expected.dtype and np.array_equal(e, expected) for e in results)
    assert np.array_equal(out.array, expected) and len(out.writes) > 2


def test_a_temporary_is_reduced_and_scanned_within_the_memory(hetero_device):
    a, out = Watched(image()), Watched(np.zeros(70, "i2"))
    with ht.spread([hetero_device], memory=6000) as run:
        clamped[SHAPE](middle := run.temporary(SHAPE, "i4"), a)
        assert np.array_equal(ht.reduce(middle, "max", axis=0), stepped(image()).max(0))
        assert np.array_equal(ht.scan(middle), stepped(image()).cumsum())
        ht.reduce(middle, "min", axis=1, out=out)
    assert np.array_equal(out.array, stepped(image()).min(1))
    assert max(image()[each].nbytes for each in a.reads) <= 3000


def test_types_nans_and_arrays_of_few_elements():
    tenths, row = np.full(10**5, 0.1, "f4"), np.arange(1000)
    with ht.spread("cpu", tile=100) as run:
        assert ht.reduce(tenths) == pytest.approx(10**4, rel=3e-7)
        assert type(ht.reduce(tenths[:500].astype("f2"))) is np.float16
        assert np.isnan(ht.reduce(np.r_[tenths[:500], np.nan, 1], "min"))
        assert ht.reduce(Watched(np.ones((0, 3))), "max", axis=0, identity=4).tolist() == [4] * 3
        assert ht.reduce(Watched(np.array(7))) == ht.scan(run.array([7]))[0] == 7
        assert np.array_equal(
            ht.scan(row, exclusive=True, out=row), np.arange(1000).cumsum() - np.arange(1000)
        )
        assert np.array_equal(ht.scan(row[::-1], "max", out=row), np.full(1000, 498_501))
        count = sum(run.tiles.values())
        assert isinstance(ht.reduce(ht.array(row)), ht.Array) and sum(run.tiles.values()) == count
        with pytest.warns(ht.KernelWarning, match="wraps round") as caught:
            assert ht.reduce(np.ones(300, "u1"), np.add) == 44
        assert [each.filename for each in caught] == [__file__]
        with pytest.raises(ht.CompileError, match=r"op of ht\.reduce"):
            ht.reduce(row, lambda a, b: str(a))
        with pytest.raises(TypeError, match="out must be"):
            ht.scan(row, out=run.temporary(1000, int))
