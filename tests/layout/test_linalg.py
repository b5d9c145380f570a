import numpy as np
import pytest

import hetero as ht
from hetero.linalg import matvec


def operands(shape, dtype="f4", order="C"):
    random = np.random.default_rng(0)
    matrix = random.integers(-3, 4, shape).astype(dtype, order=order)
    return matrix, random.integers(-3, 4, shape[1]).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "order"),
    [
        ((130, 2500), "f4", "C"),
        ((3, 70_000), "f4", "C"),
        ((500, 3), "f4", "C"),
        ((300, 700), "f4", "F"),
        ((40, 300), "i1", "C"),
        ((40, 300), "c8", "C"),
        ((40, 3), "?", "C"),
        ((0, 4), "f4", "C"),
        ((4, 0), "f4", "C"),
    ],
)
def test_a_product_is_numpys(hetero_device, shape, dtype, order):
    matrix, vector = operands(shape, dtype, order)
    expected = matrix @ vector
    on_device = ht.array(matrix.T).T if order == "F" else ht.array(matrix)
    for result in (matvec(matrix, vector), matvec(on_device, vector).numpy()):
        assert result.dtype == expected.dtype and np.array_equal(result, expected)


@pytest.mark.parametrize("order", "CF")
def test_tiles_have_the_size_that_was_chosen(hetero_device, order):
    matrix, vector = operands((130, 2500), order=order)
    with ht.spread([hetero_device], tile=(50, 1000)) as run:
        assert np.array_equal(matvec(matrix, vector), matrix @ vector)
    assert run.tiles == {hetero_device.name: 9}
    assert sum(each.nbytes for each in run.timeline) < 1.1 * matrix.nbytes


def test_out_may_be_the_vector_and_pinned_rows_go_straight(hetero_device):
    matrix, vector = operands((600, 600))
    pinned, expected = ht.pinned(matrix.shape, "f4"), matrix @ vector
    pinned[...] = matrix
    there = ht.array(vector)
    assert matvec(ht.array(matrix), there, out=there) is there
    assert matvec(pinned, vector, tile=(400, 333), devices=ht.devices(), out=vector) is vector
    assert np.array_equal(vector, expected) and np.array_equal(there.numpy(), expected)


def test_wrong_arguments(other_device):
    matrix, vector = operands((4, 5))
    with pytest.raises(ValueError, match=r"\(4, 5\).*\(4,\)"):
        matvec(matrix, vector[:4])
    with pytest.raises(ValueError, match="rows, columns"):
        matvec(matrix, vector, tile=2)
    with pytest.raises(TypeError, match="out is float64"):
        matvec(matrix, vector, out=np.zeros(4))
    with pytest.raises(ht.DeviceError, match="Nothing moves"):
        matvec(ht.array(matrix, device=other_device), vector, devices=["cpu"])
