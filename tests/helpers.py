import hashlib
import linecache
import math
import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import hetero as ht
from hetero.runtime.device.devices import Device, state_of

ROOT = Path(__file__).parent.parent

needs_cuda_compiler = pytest.mark.skipif(
    find_spec("numba_cuda") is None, reason="numba-cuda is not installed"
)


def define(text, **names):
    """The last function in `text`, with source that Python can find, as a notebook's has."""
    text = textwrap.dedent(text)
    filename = f"<generated {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    namespace = {"__name__": "generated", "ht": ht, "np": np, "math": math, **names}
    exec(compile(text, filename, "exec"), namespace)
    return list(namespace.values())[-1]


def import_path():
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def python(*arguments, check=True, **environment):
    """Run a new Python, and return how it ended."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ
        | {"PYTHONPATH": import_path()}
        | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def script(folder, text, name="script.py"):
    path = folder / name
    path.write_text("import numpy as np\nimport hetero as ht\n" + textwrap.dedent(text))
    return path


def weakened(device, **facts):
    """The same real device, claiming less."""
    twin = Device(device.name, state_of(device).hardware)
    state_of(twin).properties = state_of(device).properties._replace(**facts)
    return twin


def has_subnormals(device):
    """Of float32. Its facts do not tell, since the tests overrule them on simulated GPUs."""
    return device.backend != "opencl" or bool(
        state_of(device).hardware._device.single_fp_config & 1
    )


def need_float64(dtype=float):
    """Skip the test if `dtype` is of double precision, and the current device has none."""
    if np.dtype(dtype).char in "dD" and not ht.current_device().supports_float64:
        pytest.skip("the device has no float64")


@ht.kernel
def add(out, a, b):
    i = ht.global_id()
    out[i] = a[i] + b[i]


@ht.kernel
def gather(out, table, places):
    i = ht.global_id()
    out[i] = table[places[i]]


@ht.kernel
def spin(state):
    """Each work-item counts in the second column for as long as the first is not 0."""
    i = ht.global_id()
    while state[i, 0]:
        ht.atomic_add(state, (i, 1), 1)
