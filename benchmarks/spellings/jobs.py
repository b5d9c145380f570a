"""How the jobs are written down. A kernel's parameters name the values that it gets."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import uniform

WEIGHTS = (0.0625, 0.25, 0.375, 0.25, 0.0625)
JOBS: list["Job"] = []


@lru_cache(maxsize=2)
def values_of(n: int) -> dict[str, Any]:
    """Each square array also has a flat form, such as `flat_a`."""
    order = np.random.default_rng(0).permutation(n)
    squares = {"out": np.zeros((n, n), np.float32), "a": uniform((n, n))}
    squares |= {"b": uniform((n, n), seed=1), "mask": uniform((n, n), seed=2) < 0.5}
    squares |= {"pixels": (255 * squares["a"]).astype(np.uint8)}
    w = np.float32(WEIGHTS)
    return {
        **squares,
        **{f"flat_{name}": each.ravel() for name, each in squares.items()},
        **{f"order{bits}": order.astype(f"i{bits // 8}") for bits in (32, 64)},
        "unsigned_order": order.astype(np.uint32),
        "totals": np.zeros(n, np.float32),
        "x": uniform(n, seed=3),
        "w": w,
        "window": np.outer(w[1:4], w[:3]),
        "n": n,
        "n32": np.int32(n),
        "radius": 2,
        "block": 3,
        "half": 0.5,
    }


def _picked(function: Callable, values: dict[str, Any]) -> list[Any]:
    return [values[name] for name in inspect.signature(function).parameters]


def square(n: int) -> tuple[int, ...]:
    return n, n


def flat(n: int) -> tuple[int, ...]:
    return (n * n,)


def rows(n: int) -> tuple[int, ...]:
    return (n,)


class Spelling(NamedTuple):
    function: Callable  # it writes its result to its first argument
    shape: Callable[[int], tuple[int, ...]]

    def arguments(self, values: dict[str, Any]) -> list[Any]:
        out, *others = _picked(self.function, values)
        return [out.copy(), *others]


@dataclass
class Job:
    """Use one as a decorator to add a spelling."""

    name: str
    reference: Callable[..., np.ndarray]
    shape: Callable[[int], tuple[int, ...]] = square
    spellings: list[Spelling] = field(default_factory=list)

    def __post_init__(self) -> None:
        JOBS.append(self)

    def __call__(self, function: Callable) -> None:
        self.over(self.shape)(function)

    def over(self, shape: Callable[[int], tuple[int, ...]]) -> Callable[[Callable], None]:
        """The decorator for a spelling that is launched with another shape."""
        return lambda function: self.spellings.append(Spelling(function, shape))

    def expected(self, values: dict[str, Any]) -> np.ndarray:
        return self.reference(*_picked(self.reference, values))
