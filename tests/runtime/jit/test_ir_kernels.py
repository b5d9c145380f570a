"""Kernels that are built from IR, with no Python source."""

import numpy as np
import pytest

import hetero as ht
from hetero.runtime import launcher
from hetero.runtime.jit.sources import IRFunction
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.kernel import Kernel
from tests.helpers import add


def combine(builder, operation, out, a, shift, number):
    """out[i] = operation(a[i + shift], number)"""
    i = builder.global_id()
    element = builder.element(a, [builder.emit("add", i, shift)])
    builder.set_element(out, [i], builder.emit(operation, element, number))


def from_ir(function, *details):
    return Kernel(Definition(IRFunction(function, *details), None, "standard", checked=True))


def test_it_launches_with_checked_indices(hetero_device):
    kernel, a = from_ir(combine, "multiply"), np.arange(8, dtype=np.float32)
    out = np.zeros_like(a)
    kernel[8](out, a, -1, number=np.float32(2))
    assert out.tolist() == (np.roll(a, 1) * 2).tolist()
    with pytest.raises(IndexError, match="`combine`: index 8 is out of bounds for axis 0 of `a`"):
        kernel[8](out, a, 1, np.float32(2))
    explanation = kernel[8].explain(out, a, 0, np.float32(2))
    assert (explanation.reads, explanation.writes) == ({"a"}, {"out"})


def test_details_tell_kernels_apart(hetero_device):
    a, out = np.arange(4, dtype=np.int32), np.zeros(4, np.int32)
    for operation, expected in (("add", a + 3), ("multiply", a * 3)):
        from_ir(combine, operation)[4](out, a, 0, np.int32(3))
        assert out.tolist() == expected.tolist()


def test_it_takes_the_fast_path(hetero_device, monkeypatch):
    kernel, out, a = from_ir(combine, "add"), ht.zeros(8, np.int32), ht.full(8, 1, np.int32)
    for number in range(100):
        kernel[8](out, a, 0, np.int32(number))
    monkeypatch.setattr(launcher, "Launch", None)  # the general path would now raise
    kernel[8](out, a, 0, np.int32(200))
    monkeypatch.undo()
    assert out.numpy().tolist() == [201] * 8


def test_it_fuses_with_a_python_kernel(hetero_device):
    a, out = ht.array(np.arange(8, dtype=np.int32)), ht.zeros(8, np.int32)
    with ht.capture() as graph:
        from_ir(combine, "multiply")[8](out, a, 0, np.int32(3))
        add[8](out, out, a)
    graph.run().wait()
    assert graph.launches == 1
    assert out.numpy().tolist() == [4 * i for i in range(8)]


def test_a_closure_is_refused():
    def write(builder, out):
        builder.set_element(out, [builder.global_id()], value)

    value = None
    with pytest.raises(TypeError, match="as details"):
        IRFunction(write)
