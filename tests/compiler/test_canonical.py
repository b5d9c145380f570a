"""The usual spellings of a loop come to one form, and compute what they do in plain Python."""

import random
import textwrap

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import hetero as ht
from hetero.compiler.analysis.accesses import Accesses
from hetero.compiler.analysis.integers.assumptions import Assumptions
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import fold
from hetero.compiler.ir.walk import walk
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.launch.launch import Box, Launch
from tests import oracle
from tests.helpers import define

NAMES = ["out", "a", "x", "n"]
EACH = "for p in range(n):"

# A body, and the optimisation without which its loops do not come to the canonical form.
SPELLINGS = [
    ("promote_elements", f"{EACH} out[i, 0] += a[i, p] * x[p]"),
    ("promote_elements", f"out[i, 0] = 0\n{EACH}\n for q in range(n): out[i, 0] += a[i, p] * x[q]"),
    ("promote_elements", f"{EACH}\n out[i, 0] = max(out[i, 0], a[i, p])\n out[i, 1] += x[p]"),
    ("promote_elements", f"{EACH}\n if a[i, p] > 3: out[i, 0] += x[p]"),
    ("promote_elements", f"out[i, 0] = 1\n{EACH}\n if x[p] == i: out[i, 0] += a[0, p]"),
    ("promote_elements", f"{EACH}\n if x[p] > 3: out[i, 0] = p; out[i, 1] += out[i, 0]"),
    ("carry_stored_values", "for p in range(1, n): out[i, p] = out[i, p - 1] + a[i, p]"),
    ("carry_stored_values", "for p in range(n - 2, -1, -1): out[i, p] -= out[i, p + 1]"),
    ("forward_stores", f"t = 0\n{EACH}\n out[i, p] = x[p]\n t += out[i, p]\nout[i, 0] = t"),
    ("count_loops", "t = p = 0\nwhile p < n:\n t += a[i, p]\n p += 1\nout[i, 0] = t + p"),
    ("count_loops", "t, p = 0, n\nwhile p >= 1:\n p -= 1\n t += a[i, p]\nout[i, 0] = t"),
    ("count_loops", f"t, q = 0, n - 1\n{EACH}\n t = 2 * t + x[q]\n q -= 1\nout[i, 0] = t + q"),
    ("speculate_loads", f"t = 0\n{EACH}\n if x[p] > 2 and a[i, p]: t += a[0, p]\nout[i, 0] = t"),
    ("speculate_loads", f"t = 0\n{EACH}\n if x[p] > 2: continue\n t += a[i, p]\nout[i, 0] = t"),
    ("peel_first_rounds", f"{EACH}\n out[i, p] = x[p] + (out[i, p - 1] if p > 0 else 0)"),
    ("sink_stores", f"{EACH}\n if x[p] > 2: out[i, p] = 1\n else: out[i, p] = p"),
    ("carry_best_values", f"w = 0\n{EACH}\n if a[i, p] > a[i, w]: w = p\nout[i, 0] = w"),
    ("straighten_loops", f"t = w = 0\n{EACH}\n if x[p] > t: t, w = x[p], p\nout[i, 0] = w"),
]


def function_of(body):
    text = f"def loops({', '.join(NAMES)}):\n    i = ht.global_id()\n"
    return define(text + textwrap.indent(body, "    "))


def arguments_of(rows, columns, n):
    integers = np.random.default_rng(0).integers
    return [*integers(0, 7, (2, rows, columns)), integers(0, 7, columns), n]


def launch_of(function, count, arguments):
    return Launch(ht.kernel(function)._definition, (count,), Arguments(NAMES, arguments))


def check(function, count, arguments):
    expected = [np.copy(each) if np.ndim(each) else each for each in arguments]
    try:
        oracle.run(function.__wrapped__, (count,), *expected)
    except IndexError:
        with pytest.raises(IndexError):
            function[count](*arguments)
    else:
        function[count](*arguments)
        assert arguments[0].tolist() == expected[0].tolist()


@pytest.mark.parametrize(("name", "body"), SPELLINGS)
def test_it_fires(name, body, monkeypatch):
    def flaws():
        launch = launch_of(function_of(body), 30, arguments_of(30, 50, 50))
        loops = [e for e in walk(launch.variant.checked_body) if isinstance(e, ir.Repeating)]
        inside = list(walk(loops))
        kind = ir.Access if name == "promote_elements" else ir.Load
        loads = [each for each in inside if isinstance(each, kind) and each.buffer.name == "out"]
        branches = [each for each in inside if isinstance(each, ir.If | ir.Loop | ir.Block)]
        carried = {each for loop in loops for each in loop.carried if each.hint in "pq"}
        if name == "carry_best_values":
            return sum(isinstance(each, ir.Load) for each in inside) - 1
        return len(loads) - ("-= out" in body) + len(branches) + len(carried)

    assert flaws() == 0
    monkeypatch.setenv("HETERO_DISABLE_PASSES", name)
    assert flaws() > 0


@pytest.mark.parametrize(("name", "body"), SPELLINGS)
def test_results_hold_with_it_on_and_off(name, body, hetero_device, monkeypatch):
    for off in ("", name):
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        kernel = ht.kernel(function_of(body))
        for n in (19, 1, 0, 20)[: 1 if off else 4]:
            check(kernel, 37, arguments_of(37, 19, n))


@pytest.mark.parametrize("off", ["", "hoist_index_loads"])
def test_an_index_that_no_round_changes_is_loaded_once(off, hetero_device, monkeypatch):
    monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
    function = function_of(f"t = 0\n{EACH} t += a[x[i], p]\nout[i, 0] = t")
    body = launch_of(function, 9, arguments_of(9, 19, 19)).variant.checked_body
    inside = walk(each for each in walk(body) if isinstance(each, ir.For))
    assert any(isinstance(each, ir.Load) and each.buffer.name == "x" for each in inside) == bool(
        off
    )
    for rows, n in ((9, 19), (5, 19), (5, 0)):
        check(ht.kernel(function), 5, arguments_of(rows, 19, n))


def test_a_store_that_never_runs_does_not_undo_another(hetero_device):
    @ht.kernel
    def search(found, a):
        i = ht.global_id()
        for p in range(a.shape[1]):
            if a[i, p] > 0:
                found[0] = 1

    a, found = np.zeros((300, 9), np.int32), np.zeros(1, np.int32)
    a[3, 4] = 1
    search[300](found, a)
    assert found[0] == 1


def generated(seed):
    """Loops that read and write the work-item's own row, in ways that are near the usual ones."""
    choose = random.Random(seed).choice

    def place():
        return choose(["0", "0", "1", "-1", "p", "p", "p - 1", "p + 1", "n - 1", "q", "i % 2"])

    def value():
        loads = [f"out[i, {place()}]", f"out[i, {place()}]", f"a[i, {place()}]", f"x[{place()}]"]
        return choose([*loads, "x[p]", "t", "q", "a[p, 0]", f"a[x[{place()}], p]"])

    def test():
        others = ["p > 0", "p == 0", "p != i", "i > 3", "p < i", "n > 2", "x[p] == i", "x[p] > p"]
        return choose([f"{value()} > 3"] * 6 + others)

    def lines(depth):
        found = []
        for _ in range(choose([1, 1, 2, 3])):
            kinds = ["store", "store", "sum", "step", *["if", "if", "loop", "leave"] * (depth > 0)]
            found += {
                "store": lambda: [f"out[i, {place()}] {choose(['=', '+='])} {value()} + {value()}"],
                "sum": lambda: [f"t = 3 * t + {value()}"],
                "step": lambda: [choose(["q += 1", "q -= 1", "q += n", "if x[p] > x[q]: q = p"])],
                "if": lambda: [f"if {test()}:", *lines(depth - 1), "else:", *otherwise()],
                "leave": lambda: [f"if {test()}: {choose(['continue', 'break', 'return'])}"],
                "loop": lambda: loop(depth - 1),
            }[choose(kinds)]()
        return ["    " + each for each in found]

    def otherwise():
        return choose([["    pass"], ["    pass"], lines(0)])

    def loop(depth):
        if choose([0, 0, 1]):
            k = f"k{depth}"
            start, goes_on, step = choose(
                [(0, "< n", 1), ("i", "<= n - 1", 2), ("n", "> 1", -1), ("n", ">= x[0]", -3)]
            )
            head = [f"{k} = {start}", f"while {k} {goes_on}:", f"    p = {k}", f"    {k} += {step}"]
            return [*head, *lines(depth), f"t += {k}"]
        ends = choose(["n", "n", "1, n", "1, n", "n - 2, -1, -1", "i", "i, n", "x[0]", "1, n, 2"])
        return [f"for p in range({ends}):", *lines(depth)]

    first = choose(["pass", "pass", "out[i, 0] = 2", "if i >= n: return", "if i > 8: return"])
    body = "\n".join(["t = q = p = 0", first, *loop(2), choose(["out[i, 1] += t + q", "pass"])])
    note(body)
    return function_of(body)


SIZES = [(7, 9, 7), (21, 24, 21), (5, 9, 0), (19, 9, 1), (5, 9, 9)]  # work-items, columns and n


@given(seed=st.integers(0, 2**32))
def test_generated_loops_agree_with_python(hetero_device, seed):
    kernel = ht.kernel(generated(seed))
    for count, columns, n in SIZES:
        check(kernel, count, arguments_of(25, columns, n))


class Simulation:
    """Runs a checked body for one work-item, and notes the elements that it touches."""

    class Leaving(Exception):  # noqa: N818
        pass

    def __init__(self, launch, arguments, id):
        self.arrays, self.touched = dict(zip(NAMES, arguments)), set()
        self.sizes, self.values = launch.sizes, {launch.variant.function.axes[0].id: id}
        self.run(launch.variant.checked_body)

    def of(self, atom):
        if isinstance(atom, ir.Input):
            return self.sizes[atom.key]
        return atom.value if isinstance(atom, ir.Constant) else self.values[atom]

    def run(self, body):
        for each in body:
            self.step(each, *map(self.of, ir.operands(each)))

    def step(self, statement, *values):
        match statement:
            case ir.Assign(result, "guard"):
                self.values[result] = all(values)
            case ir.Assign(result, operation, atoms):
                known = [ir.Constant(value, atom.type) for value, atom in zip(values, atoms)]
                folded = known[0] if operation == "copy" else fold(operation, known, result.type)
                self.values[result] = folded.value
            case ir.Load(buffer, _, result):
                self.touched.add((buffer, values))
                self.values[result] = int(self.arrays[buffer.name][values])
            case ir.Store(buffer):
                self.touched.add((buffer, values[:-1]))
                self.arrays[buffer.name][values[:-1]] = values[-1]
            case ir.If(_, body, otherwise):
                self.run(body if values[0] else otherwise)
            case ir.For(counter, _, _, step, body):
                for self.values[counter] in range(*values, step):
                    self.run(body)
            case ir.Loop(body):
                while True:
                    self.run(body)
            case ir.Block(label, body):
                try:
                    self.run(body)
                except self.Leaving as leaving:
                    if leaving.args[0] is not label:
                        raise
            case ir.Exit(label):
                raise self.Leaving(label)
            case ir.Fail():
                raise IndexError


@settings(max_examples=2 * settings().max_examples)
@given(seed=st.integers(0, 2**32))
def test_moved_accesses_stay_in_the_window_of_every_box(seed):
    function = generated(seed)
    definition = ht.kernel(function)._definition
    for count, columns, n in SIZES:
        arguments, expected = (arguments_of(25, columns, n) for _ in range(2))
        whole = Launch(definition, (count,), Arguments(NAMES, arguments))
        try:
            oracle.run(function, (count,), *expected)
        except IndexError:
            with pytest.raises(IndexError):
                [Simulation(whole, arguments, id) for id in range(count)]
            continue
        for id in range(count):
            launch = whole.narrowed(Box((id,), (1,)))
            touched = Simulation(launch, arguments, id).touched
            for accesses in windows_of(launch) if id in (0, 4) else ():
                for buffer, indices in touched:
                    shape = arguments[NAMES.index(buffer.name)].shape
                    window = accesses.window(buffer, shape, launch.sizes)
                    assert all(low <= at < high for at, (low, high) in zip(indices, window))
        assert arguments[0].tolist() == expected[0].tolist()


def windows_of(launch):
    """The two analyses that `ht.spread` may use."""
    function = launch.variant.function
    with_numbers = Ranges(function, Assumptions(allowed=False), launch.sizes)
    return launch.variant.accesses, Accesses(function, with_numbers)
