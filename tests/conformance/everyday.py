"""Objects and everyday syntax. `tests/language/` has more of each."""

import enum
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

import hetero as ht
from tests.conformance.harness import blank, plain_case, values

N = 19
PRIMES = np.int32([2, 3, 5, 7, 11, 13])


class Side(enum.Enum):
    LEFT = "left"
    RIGHT = "right"


class Point(NamedTuple):
    x: int
    y: int = 2

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)


@dataclass
class Walker:
    place: Point
    side: Side = Side.LEFT

    @property
    def reach(self):
        return abs(self.place.x) + abs(self.place.y)

    def step(self, by):
        match self.side, by % 3:
            case Side.LEFT, 0:
                self.side = Side.RIGHT
            case Side.RIGHT, rest if rest:
                self.place = self.place._replace(y=self.place.y - rest)
            case _:
                self.place += Point(by)


@plain_case(N, blank(np.int64, N, 3), values(np.int32, (N, 20)), Walker(Point(1, 5)))
def objects(out, steps, first):
    i = ht.global_id()
    walker = Walker(first.place, Side.RIGHT if i in PRIMES else first.side)
    for by in steps[i, :i]:
        walker.step(int(by))
    out[i] = walker.reach, walker.place.x, walker.side is Side.LEFT


@plain_case(N, blank(np.int64, N, 6), values(np.int64, (N, 20)))
def syntax(out, a):
    def scaled(x, by):
        return x * by + i

    i = ht.global_id()
    doubled = [*map(partial(scaled, by=2), a[i, :3])]
    doubled.append(last if (last := a[i, -1]) > 0 else 0)
    out[i, :2] = max(doubled, key=lambda x: -abs(x)), sum(x for x in a[i] if x not in range(9))
    out[i, 2:4] = any(x > 45 for x in a[i]), all(i % p for p in PRIMES)
    out[i, 4:] = (i * 77).bit_count(), int(last).bit_length()
