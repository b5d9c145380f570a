"""A kernel runs the code that Python imported, whatever has happened to its file."""

import importlib
import os
import sys

import numpy as np
import pytest

import hetero as ht
from tests.helpers import script

TEXT = """
def helper(first=0, second=0):
    return 10 * first + second

@ht.kernel
def answer(x):
    if x[0] > 0:
        x[1] += 1
        x[2] += helper(first=2)
    for k in range(2):
        x[3] += x[1:3][0]
    x[4] = 7 if x[0] == 0 and x[1] == 5 else 8
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the module's file, and imports or reloads it unless told not to."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    times = iter(range(1, 99))

    def load(text, imports=True):
        os.utime(script(tmp_path, text, "edited.py"), (0, next(times)))
        importlib.invalidate_caches()
        if imports and "edited" in sys.modules:
            return importlib.reload(sys.modules["edited"])
        return importlib.import_module("edited")

    yield load
    del sys.modules["edited"]


def assert_runs_its_own_code(kernel):
    for first in (0, 1):
        actual, expected = np.array([[first, 0, 0, 0, 0]] * 2)
        kernel[1](actual)
        kernel.__wrapped__(expected)
        assert actual.tolist() == expected.tolist()


EDITS = [
    ("        x[2] +=", "    x[2] +="),
    ("    x[4] =", "        x[4] +="),
    ("first=2", "second=2"),
    ("+= 1", "+= 2"),
    (" and ", " or "),
    ("x[1:3][0]", "x[1:3][1]"),
    ("10 * first", "20 * first"),
]


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit[1].strip())
def test_a_reload_runs_the_new_code(load, edit):
    assert_runs_its_own_code(load(TEXT).answer)
    assert_runs_its_own_code(load(TEXT.replace(*edit)).answer)
    assert_runs_its_own_code(load(TEXT).answer)


def test_an_edit_before_the_first_launch_changes_nothing(load):
    module = load(TEXT)
    load(TEXT.replace(*EDITS[0]), imports=False)
    assert_runs_its_own_code(module.answer)


def test_a_helper_that_was_edited_before_any_kernel_saw_it(load):
    module = load("def kept():\n    return 1\ndef changed():\n    return 2\n")
    load("\ndef kept():\n    return 1\ndef changed():\n    return 3\n", imports=False)

    @ht.kernel
    def call(x, helper):
        x[0] = helper()

    x = np.zeros(1)
    call[1](x, module.kept)
    assert x[0] == 1
    with pytest.raises(ht.CompileError, match=r"`changed` .* has changed"):
        call[1](x, module.changed)
