"""Timing in turns, so that a machine's moods reach all contenders alike."""

import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import ClassVar

import numpy as np


class AbsentError(Exception):
    """A device or a peer is not on this machine."""


@dataclass
class Row:
    work: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None = None  # the least speed, as a multiple of the peer's

    HEADING: ClassVar = (
        f"{'work':44}{'hetero':>10}  {'peer':26}{'its time':>10}{'speed':>8}  target"
    )

    def __str__(self) -> str:
        ratio = self.peer_seconds / self.seconds
        verdict = (
            f"{self.target:.2f}x {'met' if ratio >= self.target else 'MISSED'}"
            if self.target
            else ""
        )
        ours, theirs = _shown(self.seconds), _shown(self.peer_seconds)
        return f"{self.work:44}{ours:>10}  {self.peer:26}{theirs:>10}{ratio:7.2f}x  {verdict}"


def _shown(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"


def peer_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise AbsentError(f"{name} is not installed") from None


@dataclass
class Contender:
    name: str
    run: Callable[[], object]
    result: Callable[[], np.ndarray]  # on the host
    target: float | None = None
    wait: Callable[[], object] = lambda: None

    def batch(self, count: int) -> float:
        run, start = self.run, time.perf_counter()
        for _ in range(count):
            run()
        self.wait()
        return (time.perf_counter() - start) / count


def keeping(name: str, function, read=np.asarray, target=None, wait=lambda: None) -> Contender:
    """For a function that returns its result."""
    kept = [None]
    return Contender(
        name, lambda: kept.__setitem__(0, function()), lambda: read(kept[0]), target, wait
    )


def race(
    work: str,
    expected: np.ndarray,
    ours: Contender,
    *peers: Contender,
    tolerance: float = 1e-5,
    rounds: int = 9,
    batch_seconds: float = 0.03,
    rest_seconds: float = 0.05,
) -> Iterator[Row]:
    """Each contender needs its own output, so that none passes on another's result.

    The rest between turns lets the last contender's idle threads stop spinning.
    """
    contenders, counts = (ours, *peers), []
    for each in contenders:
        each.batch(3)
        counts.append(max(1, min(5000, int(batch_seconds / each.batch(2)))))
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for each, count, record in zip(contenders, counts, times, strict=True):
            time.sleep(rest_seconds)
            each.batch(max(1, count // 4))
            record.append(each.batch(count))
    for each in contenders:
        check(np.asarray(each.result()), expected, f"{work}, by {each.name}", tolerance)
    ours_seconds, *others = map(statistics.median, times)
    for peer, seconds in zip(peers, others, strict=True):
        yield Row(work, ours_seconds, peer.name, seconds, peer.target)


def check(actual: np.ndarray, expected: np.ndarray, what: str, tolerance: float = 1e-5) -> None:
    """In pieces that fit a cache, on all cores: NumPy takes seconds over a whole gibibyte."""
    pieces = [np.array_split(np.ravel(each), 1 + each.size // 2**18) for each in (actual, expected)]
    with ThreadPoolExecutor() as threads:
        are_close = threads.map(partial(np.allclose, rtol=tolerance, atol=1e-6), *pieces)
        if actual.shape != expected.shape or not all(are_close):
            raise AssertionError(f"wrong result: {what}")


def uniform(shape: int | tuple[int, ...], dtype: type = np.float32, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).random(shape, dtype)
