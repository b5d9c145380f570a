"""Runs the same text with NumPy and with hetero.numpy, and compares all that it gives."""

import warnings

import numpy
import pytest

import hetero as ht
import hetero.numpy


def host_arrays():
    random = numpy.random.default_rng(0)
    made = {
        "v": random.normal(size=7),
        "w": random.normal(size=7),
        "m": random.normal(size=(5, 7)),
        "q": random.normal(size=(4, 4)),
        "t": random.normal(size=(3, 4, 5)),
        "f": random.normal(size=(5, 7)).astype("f4"),
        "h": random.normal(size=(5, 7)).astype("f2"),
        "z": random.normal(size=(5, 7)) + 1j * random.normal(size=(5, 7)),
        "i": random.integers(-9, 9, (5, 7)).astype("i4"),
        "u": random.integers(0, 256, (5, 7)).astype("u1"),
        "k": numpy.array([3, 0, -1, 3, 2]),
        "n": numpy.array([[1, numpy.nan, -2, numpy.inf], [0, -0.0, 5, 5], [numpy.nan, 3, 3, -7]]),
        "e": numpy.zeros((0, 3)),
        "long": random.normal(size=20_011),
    }
    return made | {"b": made["m"] > 0, "s": numpy.array(2.5)}


def outcome(text, module, arrays):
    """The value of the text's last part, which follows the last "; ", and the arrays after it."""
    *statements, last = text.split("; ")
    names = {"np": module, "numpy": numpy, "ht": ht, **arrays}
    exec("\n".join(statements), names)
    return eval(last, names)


def assert_same(ours, theirs, tolerance=None):
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair, tolerance)
    elif isinstance(theirs, numpy.ndarray | numpy.generic):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc" and tolerance != 0:
            tolerance = tolerance or 50 * numpy.finfo(theirs.dtype).eps ** 0.9
            numpy.testing.assert_allclose(numpy.asarray(ours), theirs, tolerance, tolerance)
        else:
            numpy.testing.assert_array_equal(numpy.asarray(ours), theirs)
    else:
        assert ours == theirs


def check(text, device):
    if not device.supports_float64:
        pytest.skip("it needs float64")
    hosts = {name: each for name, each in host_arrays().items() if name in _names(text)}
    arrays = {name: ht.array(each) for name, each in hosts.items()}
    with warnings.catch_warnings(action="ignore"):
        theirs = outcome(text, numpy, hosts)
    ours = outcome(text, hetero.numpy, arrays)
    if isinstance(theirs, numpy.ndarray):
        assert type(ours) is ht.Array and ours.device is device
    assert_same(ours, theirs)
    assert_same([*arrays.values()], [*hosts.values()])


def _names(text):
    codes = [compile(text, "", "exec")]
    for code in codes:
        codes += [each for each in code.co_consts if hasattr(each, "co_names")]
    return {name for code in codes for name in code.co_names}
