"""Random nests of shared and divergent control flow round barriers."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hetero.runtime.device.devices import state_of
from tests.conformance.harness import Case, blank, values
from tests.helpers import define

SHARED = ["u % 2 == 0", "u > 3", "g == 1", "a[g] > 0", "ht.group_sum(x) % 3 == 0"]
OWN = ["x % 2 == 0", "local < 3", "y > x", "a[i] > 0"]
WORK = [
    "x = (x * 3 + y + u) % 1009",
    "y = a[i - u % 7] - x",
    "x, y = y, local",
    "own[x % 3] += y",
    "y += own[u % 3]",
    "out[2, i] += x",
    "ht.atomic_add(count, x % 4, y)",
]
TOGETHER = [
    "u = (u * 5 + g + 1) % 11",
    "u = int(ht.group_max(x)) % 7",
    "y = int(ht.group_scan(x))",
    "tile[local] = x\nht.barrier()\ny = int(tile[(local + u) % SIZE])\nht.barrier()",
]
HEAD = """\
def generated(out, count, a):
    i, local, g = ht.global_id(), ht.local_id(), ht.group_id()
    tile, own = ht.local_array(SIZE, np.int64), ht.private_array(3, np.int64)
    own[0], own[1], own[2], x, y, u = 1, 2, 3, int(a[i]), i, g
"""


@st.composite
def block(draw, depth, together, exits):
    """`exits` are those that skip no barrier, unless the whole group takes them."""
    lines = []
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from(["work", "work", "exit"] + ["if", "for", "own"] * (depth > 0)))
        tests = SHARED if together else OWN
        if kind == "work":
            lines += draw(st.sampled_from(WORK + TOGETHER * 2 * together)).splitlines()
        elif kind == "exit" and exits:
            lines += [f"if {draw(st.sampled_from(tests))}: {draw(st.sampled_from(exits))}"]
        elif kind == "own" and together:
            lines += draw(block(depth - 1, False, []))
        elif kind == "if":
            arms = [indented(draw(block(depth - 1, together, exits))) for _ in range(2)]
            lines += [f"if {draw(st.sampled_from(tests))}:", *arms[0], "else:", *arms[1]]
        elif kind == "for":
            body = draw(block(depth - 1, together, ["break", "continue"]))
            if together:  # after the last barrier of a round, anyone may skip the rest of it
                body += draw(block(depth - 1, False, ["continue"]))
            lines += [f"for _ in range({'u % 3' if together else 'x % 3'}):", *indented(body)]
    return lines or ["pass"]


def indented(lines):
    return ["    " + line for line in lines]


@settings(max_examples=settings().max_examples // 2)
@given(block(3, True, ["return"]), block(1, False, ["return"]), st.sampled_from([5, 18, 32]))
def test_generated_kernels_with_barriers(hetero_device, middle, end, size):
    if "llvmpipe" in hetero_device.model:  # its spare SIMD lanes may run loops of their own
        size += -size % 8
    lines = [*middle, *end, "out[0, i], out[1, i] = x + own[0] + own[1], y + u"]
    function = define(HEAD + "\n".join(indented(lines)) + "\n", SIZE=size)
    count = blank(
        np.int64 if state_of(hetero_device).properties.supports_64_bit_atomics else np.int32, 4
    )
    arguments = (blank(np.int64, 3, 3 * size), count, values(np.int64, 3 * size))
    Case("generated", function, (3 * size,), arguments, group=(size,)).on(hetero_device).check()
