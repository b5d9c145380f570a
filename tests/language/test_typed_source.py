"""Kernels that have no file: at the prompt, in `python -c`, and in IPython's cells."""

import os
import pty
import subprocess
import sys

import pytest

from tests.helpers import import_path, python

PROGRAM = """\
import numpy as np, hetero as ht
def square(x):
    return x * x

@ht.kernel
def fill(out):
    i = ht.global_id()
    out[i] += square(i)
    out[i] += square(i)

out = np.zeros(4, int); fill[4](out); print("got", out.tolist())
"""
RESULT = "got [0, 2, 8, 18]"


def test_a_command():
    assert RESULT in python("-c", PROGRAM, HETERO_DEVICE="cpu").stdout


def test_a_piped_script_is_told_to_use_a_file():
    environment = os.environ | {"PYTHONPATH": import_path(), "HETERO_DEVICE": "cpu"}
    ended = subprocess.run(
        [sys.executable],
        input=PROGRAM,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Define it in a file" in ended.stderr or RESULT in ended.stdout


def test_the_prompt_runs_the_latest_definition(tmp_path):
    pytest.importorskip("readline")
    typed = PROGRAM + PROGRAM.replace("x * x", "x + x") + "exit()\n"
    environment = os.environ | {"PYTHONPATH": import_path(), "HETERO_DEVICE": "cpu"}
    environment |= {"HOME": str(tmp_path), "TERM": "dumb"}
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-q"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        for line in typed.splitlines(keepends=True):
            while not shown.endswith((b">>> ", b"... ")):
                shown += os.read(ours, 4096)
            shown += b"\n"
            os.write(ours, line.encode())
        process.wait(60)
    os.close(ours)
    assert RESULT in shown.decode() and "got [0, 4, 8, 12]" in shown.decode()


def test_a_timed_cell_and_its_helper_in_a_later_cell(tmp_path):
    pytest.importorskip("IPython")
    later = (
        "plain = fill.__wrapped__\nht.kernel(lambda out: plain(out))[4](out); print(out.tolist())"
    )
    repeated = "%%timeit -n1 -r1\n" + PROGRAM.replace("x * x", "x") + "%time pass\n"
    cells = ["%%time\n" + PROGRAM, later, repeated]
    text = f"""
from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in {cells!r}:
    shell.run_cell(cell, store_history=True).raise_error()
"""
    (tmp_path / "cells.py").write_text(text)
    shown = python(tmp_path / "cells.py", HETERO_DEVICE="cpu", IPYTHONDIR=tmp_path).stdout
    assert RESULT in shown and "[0, 4, 16, 36]" in shown and "[0, 2, 4, 6]" in shown
