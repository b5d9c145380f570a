"""What earlier releases saved still loads, and works. `pickles/write.py` made the files."""

import pickle
from operator import attrgetter

import numpy as np
import pytest

import hetero as ht
from tests.helpers import ROOT, add
from tests.pickles.write import PYTHON, cases

FOLDER = ROOT / "tests" / "pickles" / "version_1"


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_arrays():
    arrays = load("arrays")
    for case, values, layout, view in cases():
        array, expected = arrays[case], view(values)
        assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
        assert array.layout == (layout if expected.dtype.names else None)
        np.testing.assert_array_equal(array.numpy(), expected)
    assert np.signbit(arrays["special"][2])
    add[6](arrays["i4"], arrays["i4"], arrays["i4"])
    assert arrays["i4"].numpy().tolist() == [-4, -2, 0, 2, 4, 6]


def test_an_array_goes_back_to_its_device():
    if not ht.devices("opencl"):
        pytest.skip("there is no OpenCL device")
    array = load("array-of-opencl")
    assert (array.device.name, array.numpy().tolist()) == ("opencl:0", [5, 3, 1])


def test_what_is_saved_by_name():
    saved = load("names")
    assert saved["kernel"] is add and saved["device"] is ht.device("cpu")
    for name, function in saved["functions"].items():
        assert function is attrgetter(name.removeprefix("ht."))(ht)


def test_whole_kernels(hetero_device):
    if not (FOLDER / f"kernels-{PYTHON}.pickle").exists():
        pytest.skip("no kernels were saved with this version of Python")
    results = {}
    for name, kernel in load(f"kernels-{PYTHON}").items():
        a = np.arange(4, dtype=np.int32)
        kernel[4](a)
        results[name] = a.tolist()
    assert results == {
        "helped": [13, 16, 19, 22],
        "closure": [0, 15, 30, 45],
        "grouped": [6, 7, 12, 13],
    }


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("kernels-*")))
def test_whole_kernels_of_another_python_are_refused(name):
    if name == f"kernels-{PYTHON}":
        pytest.skip("they are this Python's")
    with pytest.raises(pickle.UnpicklingError, match="another version of Python"):
        load(name)
