"""What the conformance cases cannot show: the generated code, odd views, and mistakes."""

import numpy as np
import pytest

import hetero as ht
from tests.conformance.harness import values
from tests.helpers import define, needs_cuda_compiler


@ht.kernel
def blend(out, a, b):
    i = ht.global_id()
    out[i] = 2 * a[i] + b[i]


def generated(method, dtype, width, backend):
    return getattr(blend[99], method)(*np.zeros((3, 100, width), dtype), backend=backend)


@needs_cuda_compiler
@pytest.mark.parametrize(
    ("dtype", "width", "access"), [("f4", 4, "v4.f32"), ("f8", 2, "v2.f64"), ("f8", 4, "v2.f64")]
)
def test_rows_are_vector_accesses_in_ptx(dtype, width, access):
    ptx = generated("assembly", dtype, width, "cuda")
    assert ptx.count("ld.global") == ptx.count(f"ld.global.{access}") > 0
    assert ptx.count("st.global") == ptx.count(f"st.global.{access}") > 0


@pytest.mark.parametrize(("dtype", "width", "type"), [("f8", 2, "double2"), ("i4", 4, "int4")])
def test_rows_are_vector_types_in_opencl(dtype, width, type):
    assert f"*(global {type} *)" in generated("source", dtype, width, "opencl")


def test_rows_are_shuffled_and_not_gathered_on_the_cpu():
    source = generated("source", "f4", 8, "cpu")
    assert "part_7_" in source and "vector_" in source and "_step" not in source


@pytest.mark.parametrize("place", [np.array, ht.array], ids=["host", "device"])
def test_views_of_any_alignment_take_turns(hetero_device, place):
    host = values(np.float32, 900)
    whole, out = place(host), place(np.zeros(900, np.float32))
    for width, stride in [(4, 4), (4, 6), (4, 8), (3, 3), (3, 4), (2, 3)]:
        for start in (0, 0, 0, 1, 2, 4):

            def rows(flat):
                return flat[start : start + 100 * stride].reshape(100, stride)[:, :width]  # noqa: B023

            blend[100](rows(out), rows(whole), rows(whole)[::-1])
            assert np.array_equal(np.asarray(rows(out)), 2 * rows(host) + rows(host)[::-1])


def test_an_array_that_is_updated_in_place_is_not_copied():
    a = np.ones((9, 4))
    assert not any("copied" in note for note in blend[9].explain(a, a, a).notes)


def test_python_numbers_take_the_other_operands_type(hetero_device):
    @ht.kernel
    def shift(out, a):
        i = ht.global_id()
        out[i] = a[i] + ht.vector(1.0, 3) - a[i]

    shift[1](out := np.ones((1, 2)), np.float32([[2**24, 2**26]]))
    assert out.tolist() == [[0, 0]]


def test_an_element_does_not_narrow_a_vector_of_python_ints(hetero_device):
    a = np.zeros((1, 2), int)
    kernel_of("t = ht.vector(0, 0); t[1] = b[i]; t[0] = 1000; a[i] = t")[1](a, np.uint8([7]))
    assert a.tolist() == [[1000, 7]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t = ht.vector(0, 0); t += b[i]; a[i] = t", "wrap round"),
        ("t = u = 2 * a[i]; t += 1; a[i] = u", "no other name"),
        ("t = u = 2 * a[i]; t[0] = 1; a[i] = u", "no other name"),
    ],
)
def test_warnings(line, message):
    with pytest.warns(ht.KernelWarning, match=message):
        kernel_of(line)[1](np.zeros((1, 2)), np.zeros((1, 2), np.uint8))


def kernel_of(line):
    return ht.kernel(define(f"def k(a, b):\n    i = ht.global_id()\n    {line}\n"))


def test_a_slice_that_runs_off_the_end(hetero_device):
    with pytest.raises(ValueError, match="ends at 6, and its axis at 5"):
        kernel_of("a[i] = b[i : i + 4]")[3](np.zeros((3, 4)), np.zeros(5))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x, y, z = a[i]", "row of 4 cannot be unpacked into 3"),
        ("a[i] = 1, 2", "4 and 2 elements"),
        ("a[i] = a[i] + a[i, :3]", "4 and 3 elements"),
        ("a[i, 0] = a[i] @ a[i, 1:]", "one length"),
        ("a[i, 0] = a[i] + 1", "a number is needed here, not a vector of 4"),
        ("if a[i] > 0: a[i] = 0", "a number is needed"),
        ("a[i] += 0.5", "in place"),
        ("a[i] = ht.vector(1)", "2 to 16"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(ht.CompileError, match=message):
        kernel_of(line)[3](np.zeros((3, 4), int), np.zeros((3, 17)))


def test_an_index_into_a_value_is_computed_once(hetero_device):
    def turn(counter):
        return ht.atomic_add(counter, 0, 1)

    @ht.kernel
    def update(out, cells, counter):
        v, cell = ht.vector(0, 10, 20), cells[ht.global_id()].copy()
        v[turn(counter)] += 1
        cell.grid[turn(counter)][0] = 7
        out[0], cells[0] = v, cell

    out, counter = np.zeros((1, 3), np.int64), np.zeros(1, np.int64)
    cells = np.zeros(1, [("grid", "i8", (3, 2))])
    update[1](out, cells, counter)
    assert out.tolist() == [[1, 10, 20]] and counter.tolist() == [2]
    assert cells["grid"].tolist() == [[[0, 0], [7, 0], [0, 0]]]
