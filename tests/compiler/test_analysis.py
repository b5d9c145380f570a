"""The index analysis against brute force. A wrong answer from it would be a memory bug."""

import random

import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st

import hetero as ht
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import walk
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.launch.launch import Box, Launch
from tests import oracle
from tests.helpers import define


def index(choose, names, depth=2):
    if depth == 0:
        return choose([*names, *names, "r", "1", "2", "len(a)", "int(small[0])"])
    a, b = index(choose, names, depth - 1), index(choose, names, choose(range(depth)))
    return choose(
        [
            a,
            f"({a} + {b})",
            f"({a} - {b})",
            f"({a} * {choose(['2', '-1', 'r', b])})",
            f"({a} {choose(['//', '%'])} {choose(['2', '3', '-2', 'r', 'len(a)'])})",
            f"({a} {choose(['>>', '<<', '&', '|', '^'])} {choose('123')})",
            f"{choose(['min', 'max'])}({a}, {b})",
            f"min(max({a}, 0), len(a) - 1)",
            f"abs({a})",
            f"{choose(['int', 'math.floor'])}({a} / {choose(['3', 'len(a)', '(2 * r + 1)'])})",
            f"({a} - {a} // r * r)",
            f"int(np.{choose(['int8', 'uint8'])}({a} * 50))",
            f"({a} if {condition(choose, names, 0)} else {b})",
        ]
    )


def condition(choose, names, depth=1):
    a, b = index(choose, names, depth), index(choose, names, depth)
    relation = choose(["<", "<=", ">", ">=", "==", "!="])
    return choose(
        [
            f"{a} {relation} {b}",
            f"0 <= {a} < len(a)",
            f"{choose(names)} // {choose(['3', 'r', 'len(a)'])} {relation} {choose(['1', 'r'])}",
            f"{a} < 0 or {b} >= len(a)",
            f"not {a} {relation} {b}",
        ]
    )


def statements(choose, names, depth):
    lines = []
    for _ in range(choose([1, 2])):
        kind = choose(["read", "read", "slice", "set", "leave", *["if", "for"] * depth])
        if kind == "read":
            lines += [f"total = total * 3 + a[{index(choose, names)}]"]
        elif kind == "slice":
            at, other = index(choose, names, 1), index(choose, names, 1)
            ends = [f"{at} : {other}", f"max({at} - r, 0) : {at} + 2", f"{at} : {at} + 3"]
            lines += [f"total += a[{choose(ends)}{choose(['', '', ' : 2', ' : -1'])}].sum()"]
        elif kind == "set":
            moves = ["m += 1", "m -= 2", "m //= 2", "m >>= 1", "m = k"] * ("k" in names)
            lines += [choose([f"m = {index(choose, names)}"] * 2 + moves)]
        elif kind == "leave":
            lines += [
                f"if {condition(choose, names)}:",
                "    " + choose(["return", "continue" if "k" in names else "return"]),
            ]
        elif kind == "if":
            lines += [f"if {condition(choose, names)}:", *statements(choose, names, depth - 1)]
            lines += ["else:", *statements(choose, names, depth - 1)]
        else:
            start = index(choose, names, 1)
            long = "1" if "k" in names else "0, len(a), 3"  # nested, it takes Python minutes
            clamped = f"max({start} - r, 0), min({start} + 2, len(a))"
            ends = choose([f"{start}, {start} + 3", "-r, r + 1", "r, -1, -2", clamped, long])
            lines += [f"for k in range({ends}):", *statements(choose, [*names, "k"], depth - 1)]
    return ["    " + line for line in lines]


def generated(seed):
    choose = random.Random(seed).choice
    lines = ["def reader(out, a, small, r):", "    i = m = ht.global_id()", "    total = 0"]
    lines += statements(choose, ["i", "i", "m"], 2)
    lines += [f"    out[i] = total + a[{index(choose, ['i', 'm'], 1)}]"]
    note("\n".join(lines))
    return define("\n".join(lines))


class Watched:
    """An array that notes which elements are read."""

    def __init__(self, array):
        self.array, self.touched = array, set()

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        value = self.array[index]
        self.touched.update(np.atleast_1d(np.arange(len(self))[index]).tolist())
        return value


def brute_force(function, count, length, r):
    arguments = [np.full(count, -1), np.arange(length) * 7 + 1, np.uint8([3]), r]
    watched, out = Watched(arguments[1]), arguments[0].copy()
    try:
        oracle.run(function, (count,), out, watched, *arguments[2:])
    except (IndexError, OverflowError):
        out = None
    return arguments, out, watched.touched


SIZES = [
    (count, length, r) for count in (1, 5, 40) for length in (1, 6, 40, 41, 300) for r in (-1, 0, 2)
]


@settings(max_examples=5 * settings().max_examples)
@given(seed=st.integers(0, 2**32))
def test_what_is_proved_is_true(seed):
    function = generated(seed)
    definition = ht.kernel(function)._definition
    for count, length, r in SIZES:
        arguments, out, touched = brute_force(function, count, length, r)
        launch = Launch(definition, (count,), Arguments(["out", "a", "small", "r"], arguments))
        if out is None:
            assert any(isinstance(each, ir.Fail) for each in walk(launch.variant.checked_body)), (
                count,
                length,
                r,
            )
        elif 1 in launch.specialisation.used:
            ((start, stop),) = launch.window(1)
            assert touched <= set(range(start, stop)), (count, length, r)


@given(seed=st.integers(0, 2**32))
def test_a_launch_fails_exactly_when_python_does(hetero_device, seed):
    function = generated(seed)
    kernel = ht.kernel(function)
    for count, length, r in SIZES:
        arguments, expected, _ = brute_force(function, count, length, r)
        try:
            kernel[count](*arguments)
        except IndexError:
            assert expected is None, (count, length, r)
        else:
            assert expected is not None, (count, length, r)
            assert arguments[0].tolist() == expected.tolist(), (count, length, r)


WRITES = [
    "i",
    "i + 1",
    "2 * i",
    "-i",
    "7 - i",
    "i // 2",
    "r",
    "k",
    "k + 1",
    "j",
    "i + j",
    "min(i, 3)",
]
GUARDS = ["True", "True", "i > 0", "r > 0", "j != 2"]


@given(
    st.lists(
        st.tuples(st.sampled_from(GUARDS), *[st.sampled_from(WRITES)] * 2, st.booleans()),
        min_size=1,
        max_size=2,
    ),
    st.integers(0, 2),
)
def test_an_upload_is_skipped_only_if_all_of_the_window_is_written(writes, r):
    lines = ["def writer(out, r):", "    i, j = ht.global_id()", "    k = 0"]
    for guard, row, column, loops in writes:
        lines += [
            "    for k in range(r):" if loops else "    if True:",
            f"        if {guard}:",
            f"            out[{row}, {column}] = 1",
        ]
    function = define("\n".join(lines))
    out = np.zeros((12, 12), np.int8)
    oracle.run(function, (4, 3), out, r)
    launch = Launch(ht.kernel(function)._definition, (4, 3), Arguments(["out", "r"], [out, r]))
    window = out[tuple(slice(*ends) for ends in launch.window(0))]
    assert window.sum() == out.sum()
    assert window.all() or not launch.overwrites(0)


def test_the_window_of_a_box_is_its_halo():
    @ht.kernel
    def blur(out, a, radius):
        i = ht.global_id()
        total = 0.0
        for k in range(-radius, radius + 1):
            total += a[min(max(i + k, 0), len(a) - 1)]
        out[i] = total

    arguments = Arguments(["out", "a", "radius"], [np.empty(100), np.empty(100), 3])
    middle, end = (
        Launch(blur._definition, (100,), arguments, Box((start,), (20,))) for start in (40, 80)
    )
    assert (middle.window(0), middle.window(1), end.window(1)) == (
        ((40, 60),),
        ((37, 63),),
        ((77, 100),),
    )
    assert middle.overwrites(0)
