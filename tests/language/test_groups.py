"""What is refused, what fails, and the limits. What works is in `conformance/groups.py`."""

import numpy as np
import pytest

import hetero as ht
from tests.helpers import define


def grouped(body, group=8):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    head = "def grouped(a):\n    i, local = ht.global_id(), ht.local_id()\n"
    return ht.kernel(group=group)(define(head + lines, wait_for=wait_for))


def wait_for(x):
    if x > 3:
        return
    ht.barrier()


@pytest.mark.parametrize(
    ("body", "condition"),
    [
        ("if local < 4:\n    ht.barrier()", "if local < 4"),
        ("if i >= len(a):\n    return\nht.barrier()", "if i >= len"),
        ("for k in range(local):\n    ht.barrier()", r"range\(local\)"),
        ("while a[i] > 0:\n    ht.barrier()", r"while a\[i\]"),
        ("for k in range(3):\n    ht.barrier()\n    if a[i]: break", r"if a\[i\]"),
        ("n = 2\nif a[i]: n = 3\nfor k in range(n): ht.barrier()", r"range\(n\)"),
        ("a[i] = ht.group_sum(1) if local else 0", "if local else"),
        ("a[i] = local > 0 and ht.group_max(i) > 0", "local > 0 and"),
        ("if ht.atomic_add(a, 0, 1):\n    ht.barrier()", "if ht.atomic_add"),
        ("if ht.group_scan(1) > 2:\n    ht.barrier()", "if ht.group_scan"),
        ("p = ht.private_array(1, int)\np[0] = i\nif p[0]: ht.barrier()", r"if p\[0\]"),
        ("wait_for(i)", "if x > 3"),
    ],
)
def test_a_barrier_that_only_some_reach(body, condition):
    message = rf"(?s)whole group.*line \d+.*ht\.(barrier|group_).*condition.*line \d+.*{condition}"
    with pytest.raises(ht.CompileError, match=message):
        grouped(body)[16](np.zeros(16, np.int32))


def test_a_condition_may_vary_along_a_side_of_one(hetero_device):
    @ht.kernel(group=(1, 4))
    def odd_rows(a):
        i, j = ht.global_id()
        if i % 2:
            a[i, j] = ht.group_sum(j)

    odd_rows[2, 8](a := np.zeros((2, 8), int))
    assert a.tolist() == [[0] * 8, [6] * 4 + [22] * 4]


@pytest.mark.parametrize("body", ["ht.barrier()", "ht.local_array(4, int)", "ht.group_sum(i)"])
def test_groups_need_a_shape_that_divides_the_launch(body):
    with pytest.raises(ValueError, match=r"(?s)group=.*ht\.round_up"):
        grouped(body, group=None)[16](np.zeros(16))
    with pytest.raises(ValueError, match=r"\(12,\).*group=\(8,\).*ht\.round_up"):
        grouped(body)[12](np.zeros(16))


def test_ids_alone_allow_a_last_group_that_is_not_whole(hetero_device):
    grouped("a[i] = 100 * ht.group_count() + 10 * ht.group_id() + local")[11](a := np.zeros(11))
    assert a.tolist() == [*range(200, 208), 210, 211, 212]


def test_the_usual_loops_need_no_checks():
    tree = (
        "t, stride = ht.local_array(8, float), 4\nt[local] = i\nwhile stride > 0:\n"
        "    ht.barrier()\n    if local < stride: t[local] += t[local + stride]\n    stride //= 2\n"
        "k = local\nwhile k < len(a):\n    a[k] = t[0]\n    k += 8"
    )
    assert "no checks are left in" in grouped(tree)[8].explain(np.zeros(20)).notes


def test_a_kernel_that_touches_nothing(hetero_device):
    grouped("ht.barrier()")[16](a := np.ones(1))
    assert a[0] == 1


def test_a_work_items_branch_after_a_conditional_barrier(hetero_device):
    a = np.arange(32)
    body = "if len(a) == 0: return\nht.barrier()\nif i < len(a): a[a[i]] = -1"
    grouped(body)[16](a[:11])
    assert a.tolist() == [-1] * 11 + [*range(11, 32)]


def test_round_up():
    assert [ht.round_up(n, 8) for n in (0, 1, 8, np.int32(9))] == [0, 8, 8, 16]
    assert ht.round_up((5, 17), (4, 16)) == (8, 32) and ht.round_up((5,), 4) == (8,)
    with pytest.raises(ValueError, match="each axis"):
        ht.round_up((5, 17), 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ht.local_array(ht.local_id(), int)", "known while compiling"),
        ("ht.private_array((2, 0), int)", r"shape \(2, 0\)"),
        ("ht.local_array(4, object)", "object"),
        ("ht.local_array(4, 3)", "dtype must be"),
        ("ht.group_max(1j * i)", "no order"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(ht.CompileError, match=message):
        grouped(body)[8](np.zeros(8))


def staging(length):
    return grouped(
        f"t = ht.local_array({length}, np.float32)\nt[-1 - local] = i\nht.barrier()\na[i] = t[-1]"
    )


def test_the_limits_of_a_device(hetero_device):
    a, local, most = np.zeros(8), hetero_device.local_memory, hetero_device.max_group_size
    with pytest.raises(ht.DeviceError, match=f"{local + 4} bytes .* {local}"):
        staging(local // 4 + 1)[8](a)
    with pytest.raises(ht.DeviceError, match=f"{2 * most} work-items.* {most}"):
        grouped("ht.barrier()", 2 * most)[2 * most](a)
    with pytest.raises(ht.DeviceError, match=f"private arrays take {2**23} bytes"):
        grouped("p = ht.private_array(2**20, float)\np[i] = 1\na[i] = p[local]")[8](a)
    staging(local // 4 - 64)[8](a)
    grouped("a[i] = ht.group_scan(1)", most)[2 * most](a := np.zeros(2 * most))
    assert a.tolist() == [*range(1, most + 1)] * 2


@pytest.mark.parametrize(
    "body",
    [
        "t[local] = a[int(a[i])]\nht.barrier()\na[i] = t[0]",
        "while True:\n    x = a[int(a[i])]\n    if ht.group_max(x) > 0: break",
        "for k in range(9):\n    ht.barrier()\n    t[local] = a[int(a[i]) * (k // 8)]",
        "n = a[int(a[i])]\nif ht.group_id() % 2:\n    a[i] = ht.group_scan(n)",
    ],
)
def test_a_group_leaves_together_after_a_failure(hetero_device, body):
    a = np.arange(128.0)
    a[100] = 999
    with pytest.raises(IndexError, match=r"index 999 .* `a`"):
        grouped(f"t = ht.local_array(64, float)\n{body}", 64)[128](a)
    staging(8)[8](a)
    assert not a[:8].any()


def test_an_index_outside_a_local_array(hetero_device):
    with pytest.raises(IndexError, match=r"index 7 .* axis 1 of `tile`, whose shape is \(2, 7\)"):
        grouped("tile = ht.local_array((2, 7), float)\ntile[0, local] = 1")[8](np.zeros(8))


def test_more_groups_than_a_grid_holds(hetero_device):
    @ht.kernel(group=(3, 1))
    def last_of_three(a):
        a[ht.global_id()] = ht.group_max(ht.global_id(0))

    if "Oclgrind" in hetero_device.model:
        pytest.skip("the simulator takes minutes over it")
    last_of_three[3 * 70_001, 1](a := np.zeros((3 * 70_001, 1), np.int32))
    assert np.array_equal(a[:, 0], np.arange(len(a)) // 3 * 3 + 2)


def test_an_array_made_in_a_loop(hetero_device):
    @ht.kernel
    def fresh(out, rounds):
        for k in range(rounds):
            pair = ht.private_array(2, np.int64)
            pair[k % 2] = k
            out[ht.global_id()] += pair[k % 2]
        if is_kept:
            out[ht.global_id()] = pair[0]

    out, is_kept = np.zeros(3, np.int64), False
    fresh[3](out, 5)
    assert out.tolist() == [10] * 3
    is_kept = True
    fresh[3](out, 5)
    assert out.tolist() == [4] * 3
