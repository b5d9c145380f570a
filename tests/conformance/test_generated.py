"""Random kernels and random views, against the oracle."""

import random
import re

import numpy as np
import pytest
from hypothesis import example, given, note, reject
from hypothesis import strategies as st

import hetero as ht
from tests.conformance.harness import FLOATS, INTEGERS, Case, blank, edges, values
from tests.helpers import define

pytestmark = pytest.mark.filterwarnings("ignore::hetero.KernelWarning")

LENGTH = 70
TYPES = [np.dtype(each) for each in (bool, *INTEGERS, *FLOATS)]
ARITHMETIC = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]


class Writer:
    """Draws a kernel. Each variable is cast to one type, so no join changes any."""

    def __init__(self, random, has_float64=True):
        self.random = random
        self.dtypes = [each for each in TYPES if has_float64 or each != np.float64]
        self.types = {name: random.choice(self.dtypes) for name in "xyz"}
        self.samples = {name: dtype.type(1) for name, dtype in self.types.items()} | {
            "i": 1,
            "s": 1.5,
            "a": (),
        }
        self.loops = 0

    def expression(self, depth=3):
        """One that NumPy accepts, and in which no Python int has to fit a narrower type."""
        while True:
            text = self._any_expression(depth)
            try:
                with np.errstate(all="ignore"):
                    result = eval(text, {"np": np}, self.samples)
            except (TypeError, ArithmeticError, ValueError):
                continue
            if getattr(result, "dtype", None) != np.float16:
                return text

    def _any_expression(self, depth):
        choice = self.random.choice
        if depth == 0 or self.random.random() < 0.15:
            return choice([*"xyzxyz", "s", "np.int64(i)", "0", "1", "3", "7", "0.5", "2.0"])
        a, b = self.expression(depth - 1), self.expression(depth - 1)
        cast, name = f"np.{choice(self.dtypes).name}", choice("xyz")
        return choice(
            [
                *[f"({a} {choice(ARITHMETIC)} {name})", f"({name} {choice(ARITHMETIC)} {b})"] * 2,
                f"({cast}({a}) {choice(ARITHMETIC)} {b})",
                f"np.bool({a} {choice(COMPARISONS)} {b})",
                f"({choice('-~')}{cast}({a}))",
                f"abs({cast}({a}))",
                f"{choice(['min', 'max'])}({cast}({a}), {name})",
                f"({cast}({a}) if {self.condition(depth - 1)} else {cast}({b}))",
                f"({cast}({a}) {choice(['and', 'or'])} {cast}({b}))",
                f"{cast}(np.int64(int({name}) {choice(['+', '*', '//', '%'])} (i + 2)))",
            ]
        )

    def condition(self, depth=1):
        choice = self.random.choice
        simple = f"{self.expression(depth)} {choice(COMPARISONS)} {self.expression(depth)}"
        by_id = choice(["i % 3 == 0", "i < 20", "i + 5 >= len(a)", "i & 4", "s > 1"])
        return choice([simple, by_id, f"({by_id}) and {simple}", f"not {simple} or {by_id}"])

    def block(self, depth, in_loop):
        lines = [
            line
            for _ in range(self.random.randint(1, 3))
            for line in self.statement(depth, in_loop)
        ]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        choice = self.random.choice
        kind = choice(
            ["assign", "assign", "store", "jump", *["if", "if", "for", "while"] * bool(depth)]
        )
        if kind == "assign":
            name = choice("xyz")
            return [f"{name} = np.{self.types[name].name}({self.expression()})"]
        if kind == "store":
            return [f"{choice(['whole', 'real'])}[i, {choice('012')}] = {self.expression()}"]
        if kind == "jump":
            return [
                f"if {self.condition()}:",
                f"    {choice(['return', *['break', 'continue'] * 2 * in_loop])}",
            ]
        if kind == "if":
            head = [f"if {self.condition()}:", *self.block(depth - 1, in_loop)]
        else:
            self.loops += 1
            k, bound = f"k{self.loops}", choice(["3", "i % 4", "int(x) % 3"])
            start = [f"for {k} in range({bound}):"]
            if kind == "while":
                start = [f"{k} = 0", f"while {k} < {bound}:", f"    {k} += 1"]
            head = [*start, f"    whole[i, 3] += {k}", *self.block(depth - 1, True)]
        return head + choice([[], ["else:", *self.block(depth - 1, in_loop)]])

    def kernel(self):
        lines = [
            "def generated(whole, real, a, b, c, s):",
            "    i = ht.global_id()",
            "    x, y, z = a[i], b[i], c[i]",
        ]
        lines += self.block(2, False) + self.block(1, False)
        lines += [
            f"    whole[i, {4 + k}] = real[i, {3 + k}] = {name}" for k, name in enumerate("xyz")
        ]
        return "\n".join(lines) + "\n"


@given(seed=st.integers(0, 2**32))
@example(seed=2855198)  # negates an int8 of -128, which NVIDIA's assembler gets wrong
@example(seed=23929391)  # has a loop that every round leaves
def test_generated_kernels(hetero_device, seed):
    writer = Writer(random.Random(seed), hetero_device.supports_float64)
    text = writer.kernel()
    note(text)
    generator = np.random.default_rng(seed)
    inputs = [
        generator.choice(np.append(edges(dtype), values(dtype, 20)), LENGTH)
        for dtype in writer.types.values()
    ]
    arguments = (blank(np.int64, LENGTH, 7), blank(float, LENGTH, 6), *inputs, 2.5)
    case = Case("generated", define(text), (LENGTH,), arguments)
    try:
        case.expected
    except (OverflowError, TypeError):  # Python's own `min` is refused nothing, so these are rare
        reject()
    try:
        case = case.on(hetero_device)
        case.check()
    except ht.CompileError as error:  # `max` of a uint64 and a signed integer is a float64 here
        if not re.search("(shift|bitwise_\\w+|invert) is not defined for .*float64", str(error)):
            raise
        reject()
    case.check_in_boxes(hetero_device)


@st.composite
def views(draw, shape, *, writable):
    """A function that makes a view of that shape from a flat array, in any way that NumPy can."""
    steps = [draw(st.sampled_from([1, 1, -1, 2, -3, *[0] * (not writable)])) for _ in shape]
    order = draw(st.permutations(range(len(shape))))
    start = draw(st.integers(0, 3))
    lengths = [shape[axis] * abs(steps[axis]) if steps[axis] else 1 for axis in order]

    def make(flat):
        block = flat[start : start + int(np.prod(lengths))].reshape(lengths)
        view = block.transpose(np.argsort(order))[
            (*(slice(None, None, step or 1) for step in steps), ...)
        ]
        return view if writable else np.broadcast_to(view, shape)

    return make


@ht.kernel
def combine(out, a, b):
    place = ht.global_id()
    out[place] = a[place] * 2 + b[place]


@given(data=st.data())
def test_generated_views(hetero_device, data):
    shape = data.draw(st.sampled_from([(40,), (1,), (0,), (5, 19), (17, 1), (2, 3, 9)]))
    dtype = np.dtype(data.draw(st.sampled_from(["<i4", "<i4", ">i4"])))
    shift = data.draw(st.sampled_from([0, 0, 1]))
    pools = [np.empty(4 * 1500 + shift, np.uint8)[shift:].view(dtype) for _ in range(2)]
    for seed, pool in enumerate(pools):
        pool[:] = values(np.int32, 1500, seed=seed)
    makers = [data.draw(views(shape, writable=writable)) for writable in (True, False, False)]
    homes = [0, data.draw(st.integers(0, 1)), 1]  # so `a` may overlap `out`
    expected = [pool.copy() for pool in pools]
    out, a, b = (make(expected[home]) for make, home in zip(makers, homes))
    out[...] = a * 2 + b
    combine[shape](*(make(pools[home]) for make, home in zip(makers, homes)))
    np.testing.assert_array_equal(pools, expected)


indices = st.one_of(
    st.integers(-3, 2),
    st.builds(
        slice,
        st.none() | st.integers(-5, 5),
        st.none() | st.integers(-5, 5),
        st.sampled_from([None, 2, -1, -2]),
    ),
)


@given(
    first=st.tuples(indices, indices),
    second=st.tuples(st.none() | indices),
    transpose=st.booleans(),
)
def test_generated_device_views(hetero_device, first, second, transpose):
    def view(array):
        part = array[(*first, ...)]
        return (part.T if transpose else part)[(*second, ...)]

    host = values(np.int32, (4, 5, 6))
    device = ht.array(host)
    try:
        wanted = view(host)
    except IndexError:
        with pytest.raises(IndexError):
            view(device)
        return
    np.testing.assert_array_equal(view(device).numpy(), wanted, strict=True)
    other = values(np.int32, wanted.shape, seed=1)
    combine[wanted.shape](view(device), view(device), ht.array(other))
    wanted[...] = wanted * 2 + other
    np.testing.assert_array_equal(device.numpy(), host)
    view(device)[...] = wanted[...] = other
    np.testing.assert_array_equal(device.numpy(), host)
