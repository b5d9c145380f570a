"""Random kernels with loops, branches and writes in place, against dual numbers in Python."""

import math
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest

import hetero as ht
from tests.helpers import define, need_float64

N, M = 7, 4
COUNT = 100 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 8


class Dual:
    """A number with its derivatives by every input."""

    def __init__(self, value, slopes=0.0):
        self.value, self.slopes = value, slopes

    def __add__(self, other):
        other = dual(other)
        return Dual(self.value + other.value, self.slopes + other.slopes)

    def __mul__(self, other):
        other = dual(other)
        return Dual(self.value * other.value, self.slopes * other.value + other.slopes * self.value)

    def __sub__(self, other):
        return self + dual(other) * -1

    def __lt__(self, other):
        return self.value < dual(other).value

    def __gt__(self, other):
        return self.value > dual(other).value

    __radd__, __rmul__ = __add__, __mul__


def dual(x):
    return x if isinstance(x, Dual) else Dual(x)


def sine(x):
    return Dual(math.sin(dual(x).value), dual(x).slopes * math.cos(dual(x).value))


def add_to(array, index, value):
    array[index] += value


class Writer:
    """Each work-item owns row i of `x` and of `y`. `u` and `w` are only read, `total` added to."""

    def __init__(self, seed):
        self.random, self.counters, self.names = random.Random(seed), [], 0
        self.has_private = self.random.random() < 0.3

    def column(self):
        counted = [f"{each} % {M}" for each in self.counters] + [
            f"({each} + i) % {M}" for each in self.counters
        ]
        return self.random.choice([*counted * 2, *map(str, range(-1, M)), f"i % {M}"])

    def place(self):
        own = [f"{name}[i, {self.column()}]" for name in "xy"]
        return self.random.choice([*"abcab", *own, *[f"p[{self.column()}]"] * self.has_private])

    def value(self, depth=2):
        near = self.random.choice(["i", "i - 1", f"(i + 2) % {N}", "max(i - 1, 0)", f"{N - 1} - i"])
        if not depth:
            looped = [f"u[{each}]" for each in self.counters if each.startswith("k")]
            return self.random.choice([self.place(), f"u[{near}]", f"w[{self.column()}]", *looped])
        first, second = self.value(depth - 1), self.value(self.random.randrange(depth))
        forms = ["sine({} * {})", "({} + {}) * 0.5", "sine({} - {})", "max({}, {} * 0.9)", "{}"]
        forms.append(f"({{}} if {self.test()} else {{}})" if depth > 1 else "{}")
        return self.random.choice(forms).format(first, second)

    def test(self):
        counted = [f"({each} + i) % 3 == 0" for each in self.counters]
        return self.random.choice([f"{self.value(0)} > 0.6123", "i % 2 == 0", *counted])

    def body(self, depth):
        return [line for _ in range(self.random.randint(2, 3)) for line in self.statement(depth)]

    def statement(self, depth):
        kind = self.random.choice(["set", "set", "add", "atomic", *["if", "loop", "loop"] * depth])
        if kind in ("set", "add"):
            return [f"{self.place()} {'=' if kind == 'set' else '+='} {self.value()}"]
        if kind == "atomic":
            return [f"ht.atomic_add(total, {self.column()}, {self.value(1)})"]
        if kind == "loop":
            return self.loop(depth)
        exits = ["return", *["break", "continue"] * 2 * bool(self.counters)]
        ending = [self.random.choice(exits)] if self.random.random() < 0.4 else []
        lines = [f"if {self.test()}:", *indented(self.body(depth - 1) + ending)]
        return lines + (["else:", *indented(self.body(0))] if self.random.random() < 0.4 else [])

    def loop(self, depth):
        self.names += 1
        name = f"{self.random.choice('kkjn')}{self.names}"
        if name[0] == "n":
            start = [f"{name} = 0", f"while {name} < 4 and {self.place()} < 1.2345:"]
            start.append(f"    {name} += 1")
        else:
            ranges = (
                ["len(w)", "len(u)", "i", "2"] if name[0] == "k" else ["i * 2, 0, -3", "1, 9, 3"]
            )
            start = [f"for {name} in range({self.random.choice(ranges)}):"]
        self.counters.append(name)
        lines = self.body(depth - 1)
        self.counters.pop()
        return start + indented(lines)

    def text(self):
        start = ["i = ht.global_id()", "a, b, c = u[i], w[0], x[i, 0]"]
        if self.has_private:
            start += [f"p = ht.private_array({M}, np.float64)", f"for k in range({M}): p[k] = w[k]"]
        lines = [*start, *self.body(2), *self.body(2), "y[i, 0] += a * b + c"]
        return "\n".join(["def generated(x, y, u, w, total):", *indented(lines)])


def indented(lines):
    return [f"    {each}" for each in lines]


def by_dual_numbers(text, values, weights):
    directions = iter(np.eye(sum(each.size for each in values)))
    arrays = [
        np.array([Dual(x, next(directions)) for x in each.flat]).reshape(each.shape)
        for each in values
    ]
    plain = SimpleNamespace(atomic_add=add_to, private_array=lambda length, _: [0] * length)
    function = define(text, sine=sine, ht=plain)
    for _ in range(2):
        for i in range(N):
            plain.global_id = lambda: i  # noqa: B023
            function(*arrays)
    return sum((each * weight).sum() for each, weight in zip(arrays, weights))


@pytest.mark.parametrize("seed", range(COUNT))
def test_generated_kernel(hetero_device, seed):
    need_float64()
    text, generator = Writer(seed).text(), np.random.default_rng(seed)
    shapes = [(N, M), (N, M), (N,), (M,), (M,)]
    values, weights = ([generator.random(each) for each in shapes] for _ in range(2))
    kernel, arrays = ht.kernel(define(text, sine=math.sin)), list(map(ht.array, values))
    with ht.tape() as tape:
        kernel[N](*arrays)
        kernel[N](*arrays)
        loss = sum((each * ht.array(weight)).sum() for each, weight in zip(arrays, weights))
    found = np.concatenate([each.numpy().ravel() for each in tape.gradient(loss, arrays)])
    expected = by_dual_numbers(text, values, weights)
    np.testing.assert_allclose(float(loss), expected.value, rtol=1e-9, err_msg=text)
    np.testing.assert_allclose(found, expected.slopes, rtol=1e-7, atol=1e-9, err_msg=text)
