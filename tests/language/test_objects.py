"""Named tuples, dataclasses and enums behave as they do in Python."""

import dataclasses
import enum
import functools
import math
from collections import namedtuple
from copy import copy as shallow
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import hetero as ht
from tests.conformance.harness import assert_like_python, values
from tests.helpers import define

N = 12
Pair = namedtuple("Pair", "low high", defaults=[9])


class Vec(NamedTuple):
    x: float
    y: float = 0.5

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vec(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return math.hypot(*self)

    @classmethod
    def diagonal(cls, side):
        return cls(side, side)


@dataclass(order=True)
class Counter:
    total: int = 0
    calls: int = 0

    def add(self, amount=1):
        self.total += amount
        self.calls += 1
        return self

    def __iadd__(self, amount):
        return self.add(amount)

    def __call__(self, x):
        return x * self.total

    def __bool__(self):
        return self.calls > 2

    @property
    def double(self):
        return 2 * self.total

    @double.setter
    def double(self, value):
        self.total = value // 2


@dataclass
class Loud(Counter):
    gain: int = 3

    def add(self, amount=1):
        return super().add(amount * self.gain)


@dataclass(frozen=True, slots=True)
class Material:
    young: float
    poisson: float = 0.3

    @property
    def shear(self):
        return self.young / (2 + 2 * self.poisson)


@dataclass
class Body:
    place: Vec
    material: Material = Material(2.0)
    steps: Counter = field(default_factory=Counter)
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    weight: float = field(init=False)

    def __post_init__(self):
        self.weight = self.material.young * 2

    def move(self, push):
        self.velocity += push
        self.place += Vec(*self.velocity)
        self.steps.add()


class Phase(enum.Enum):
    SOLID = "solid"
    LIQUID = "liquid"
    GAS = ("gas", 1)

    @property
    def flows(self):
        return self is not Phase.SOLID


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 5


def test_named_tuples(hetero_device):
    def use(out, a, given):
        i = ht.global_id()
        v = Vec(a[i]) + 2 * Vec.diagonal(a[i - 1]) + -given
        if i % 2:
            v = v._replace(y=a[0])
        low, high = Pair(high=i, low=-i) if i > 4 else Pair(1)
        out[i] = v.x, v[1], abs(v), high - low, Pair(i, 2) < Pair(5), len(v._fields), v == given

    arguments = np.zeros((N, 7), "f4"), values("f4", N), Vec(1.5)
    assert_like_python(use, (N,), *arguments, rtol=1e-5)


def test_an_object_is_changed_under_all_its_names(hetero_device):
    def bump(counter, by):
        counter.total += by

    def use(out):
        i = ht.global_id()
        counter, loud = Counter(i), Loud(gain=i)
        same, both = counter, (counter, loud)
        for k in range(i):
            if k % 3 == 1:
                continue
            same += k
            both[1].add().add(2)
        bump(counter, 100)
        copy = dataclasses.replace(shallow(counter).add(), calls=getattr(loud, "calls"))  # noqa: B009
        copy.double += 4
        out[i, :5] = counter.total, same.calls, loud.total, copy(2), 1 if counter else 0
        out[i, 5:] = copy > counter, copy == counter, same is counter, isinstance(loud, Counter)

    assert_like_python(use, (N,), np.zeros((N, 9), int))


def test_nested_objects_with_arrays(hetero_device):
    def use(out, pushes):
        i = ht.global_id()
        body = Body(Vec(1.0), Material(i + 1.0))
        for push in pushes[:i]:
            body.move(push)
        out[i] = *body.place, *body.velocity, body.steps.calls, body.weight, body.material.shear

    assert_like_python(use, (N,), np.zeros((N, 7), "f4"), values("f4", (N, 2)), rtol=1e-4)


def test_enums(hetero_device):
    def use(out, given, level):
        i = ht.global_id()
        phase = Phase.SOLID if i < 3 else given if i < 6 else Phase("liquid")
        match phase:
            case Phase.SOLID | Phase.GAS:
                code = 1
            case _:
                code = 2
        own = Level(1 + 4 * (i % 2))
        out[i, :4] = code, phase.flows, phase in (Phase.LIQUID, given), phase.name == "GAS"
        out[i, 4:] = own * 2 + level, own is Level.HIGH, sum(each.value for each in Level)

    for given in Phase:
        assert_like_python(use, (N,), np.zeros((N, 7), int), given, Level.HIGH)


def test_flags_and_members_whose_values_are_objects(hetero_device):
    Sides = enum.IntFlag("Sides", "LEFT RIGHT")  # noqa: N806
    Metal = enum.Enum("Metal", {"IRON": Material(13.0), "TIN": Material(2.6)})  # noqa: N806

    def use(out, a):
        i = ht.global_id()
        sides = Sides(i % 2) | Sides.RIGHT
        out[i] = (
            (Sides.LEFT in sides) + ~sides,
            (Metal.IRON if i else Metal.TIN).value.shear,
            a[i] * Level.HIGH,
        )

    assert_like_python(use, (N,), np.zeros((N, 3), "f4"), np.full(N, 250, np.uint8), rtol=1e-6)


def test_an_object_that_may_be_none(hetero_device):
    def find(row, limit):
        for k, x in enumerate(row):
            if x > limit:
                return Pair(k, x)
        return None

    def use(out, a):
        i = ht.global_id()
        out[i] = -1 if (found := find(a[i], 30)) is None else found.low + found.high

    @ht.kernel
    def careless(out, a):
        out[ht.global_id()] = find(a[ht.global_id()], 99).low

    assert_like_python(use, (N,), np.zeros(N, int), a := values(int, (N, 4)))
    with pytest.raises(TypeError, match="None"):
        careless[N](np.zeros(N, int), a)


@dataclass
class State:
    out: np.ndarray
    a: np.ndarray
    material: Material
    phase: Phase = Phase.SOLID
    name: str = "steel"

    @functools.cached_property
    def count(self):
        return len(self.a)


def test_the_fields_of_an_argument_are_read_at_each_launch(hetero_device, compiles):
    @ht.kernel
    def apply(state):
        i = ht.global_id()
        state.out[i] = state.a[i] * state.material.shear + state.phase.flows * state.count

    state = State(ht.zeros(N, "f4"), ht.full(N, 1, "f4"), Material(2.6))
    for step in range(8):
        state.material, state.a = Material(2.6 * step), ht.full(N, step, "f4")
        state.phase = list(Phase)[step % 3]
        apply[N](state)
        assert np.allclose(state.out.numpy(), step * step + state.phase.flows * N)
    assert compiles() == len(Phase)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("given.total = 1", "comes from outside"),
        ("given.add()", "comes from outside"),
        ("Material(1.0).young = 2", "dataclasses.replace"),
        ("Vec(1).x = 2", "_replace"),
        ("Vec(1).z", "Its fields are x, y"),
        ("Vec()", "missing"),
        ("Plain()", "dataclass"),
        ("out[0] = Counter() * 2", "Counter"),
    ],
)
def test_what_is_refused_says_what_to_write(line, advice):
    names = {each.__name__: each for each in (Material, Vec, Counter, type("Plain", (), {}))}
    with pytest.raises(ht.CompileError, match=advice):
        ht.kernel(define(f"def f(out, given):\n    {line}\n", **names))[1](np.zeros(1), Counter())
