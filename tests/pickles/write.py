"""Saves what a release can pickle: `python -m tests.pickles.write FOLDER`, run with that release.

Later releases must load these files, so never write over them. A new format gets a new folder.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import hetero as ht
from tests.helpers import add, define

PYTHON = "python{}.{}".format(*sys.version_info)
TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]
VIEWS = {
    "0-d": lambda a: a[1, 2, ...],
    "empty": lambda a: a[:0],
    "strided": lambda a: a[::-1, 1::2],
    "transposed": lambda a: a.T,
}


def records(*, align):
    fields = [("age", "u1"), ("position", "f4", 3), ("inner", [("mass", "f8"), ("id", "i2")])]
    values = np.zeros(5, np.dtype(fields, align=align))
    values["age"], values["position"] = range(5), np.arange(15).reshape(5, 3)
    values["inner"]["mass"], values["inner"]["id"] = 0.5, -7
    return values


def whole(array):
    return array


def cases():
    """The name, the values, the layout and the view of each array."""
    for dtype in TYPES:
        yield dtype, np.arange(-2, 4).astype(dtype), None, whole
    yield "special", np.array([np.nan, np.inf, -0.0, 5e-324]), None, whole
    for name, view in VIEWS.items():
        yield name, np.arange(12, dtype=np.float32).reshape(3, 4), None, view
    for layout in ("aos", "soa", "aosoa"):
        yield f"packed {layout}", records(align=False), layout, whole
        yield f"aligned {layout}", records(align=True), layout, lambda a: a[::2]
    yield "field", records(align=False), "aosoa", lambda a: a["position"]


def arrays(device):
    return {
        name: view(ht.array(values, device=device, layout=layout))
        for name, values, layout, view in cases()
    }


NOTEBOOK = """
from hetero import atomic_add, global_id, group_sum
from hetero.random import philox

OFFSET = 1

def triple(x, *, by=3):
    return by * x

def scaling(factor):
    steps = (triple, lambda x: x * factor)

    @ht.kernel
    def scaled(a):
        i = ht.global_id()
        value = a[i]
        for step in steps:
            value = step(value)
        a[i] = value

    return scaled

@ht.kernel(precision="fast")
def helped(a, extra=10):
    i = ht.global_id()
    a[i] = triple(a[i]) + math.floor(np.sqrt(4.5)) + OFFSET + extra

@ht.kernel(group=2, checked=False)
def summed(a):
    i = global_id()
    atomic_add(a, i, group_sum(i) + philox((0, 0, 0, 0), (0, 0))[0] % 16)

kernels = {"helped": helped, "closure": scaling(5), "grouped": summed}
"""


def public_functions():
    """A kernel that is saved whole names those that it imports, each by its own module."""
    owners = {"ht": ht, "ht.random": ht.random}
    members = {
        f"{prefix}.{name}": getattr(owner, name)
        for prefix, owner in owners.items()
        for name in owner.__all__
    }
    return {name: each for name, each in members.items() if callable(each)}


def write(folder):
    contents = {
        "arrays": arrays("cpu"),
        "array-of-opencl": ht.array(np.arange(6, dtype=np.int32), device="opencl:0")[::-2],
        "names": {"kernel": add, "device": ht.device("cpu"), "functions": public_functions()},
        f"kernels-{PYTHON}": define(NOTEBOOK),  # these hold bytecode
    }
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        if not (path := folder / f"{name}.pickle").exists():
            path.write_bytes(pickle.dumps(content))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
