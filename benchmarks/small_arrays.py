"""The fixed costs of operations on small device arrays, beside those of a kernel's launch."""

from collections.abc import Callable, Iterator

import numpy as np

import hetero as ht
from benchmarks.timing import Contender, Row, keeping, race, uniform

LENGTH, SIDE = 1024, 32
_LONGEST_VIEW_SECONDS = 3e-6
_PACE = {"rounds": 7, "batch_seconds": 0.002, "rest_seconds": 0, "tolerance": 1e-4}


@ht.kernel
def fill(to, value=2):
    to[ht.global_id()] = value


@ht.kernel
def copy(to, source):
    to[ht.global_id()] = source[ht.global_id()]


def _launch_copy(to: ht.Array, source: ht.Array) -> None:
    copy[LENGTH](to, source)


def _warmed(contender: Contender) -> Contender:
    contender.batch(100)  # the quickest launch stubs are made only for work that is repeated
    return contender


def _assignments(device: ht.Device) -> Iterator[Row]:
    """Each beside the kernel that a user would write instead, with the views that it needs."""
    row, square, inner = (LENGTH,), (SIDE, SIDE), np.s_[1:-1, 1:-1]
    cases: dict[str, tuple[tuple[int, ...], Callable, Callable]] = {
        "a[...] = 0": (row, lambda a, b: a.__setitem__(..., 0), lambda a, b: fill[LENGTH](a, 0)),
        "a[...] = b": (row, lambda a, b: a.__setitem__(..., b), _launch_copy),
        "a[1:-1, 1:-1] = 1.5": (
            square,
            lambda a, b: a.__setitem__(inner, 1.5),
            lambda a, b: fill[SIDE - 2, SIDE - 2](a[inner], 1.5),
        ),
        "a[0] = b[1]": (
            square,
            lambda a, b: a.__setitem__(0, b[1]),
            lambda a, b: copy[SIDE](a[0], b[1]),
        ),
        "a[...] = b.T": (
            square,
            lambda a, b: a.__setitem__(..., b.T),
            lambda a, b: copy[square](a, b.T),
        ),
    }

    def contender(name: str, shape: tuple[int, ...], work: Callable) -> Contender:
        a, b = (ht.array(uniform(shape, seed=seed), device=device) for seed in (0, 1))
        return _warmed(Contender(name, lambda: work(a, b), a.numpy, 1 / 1.5, device.synchronize))

    for name, (shape, assign, launch) in cases.items():
        assign(expected := uniform(shape), uniform(shape, seed=1))
        pair = contender("hetero", shape, assign), contender("a kernel", shape, launch)
        yield from race(f"{device.name} {name}", expected, *pair, **_PACE)


def _spellings_of_a_launch(device: ht.Device) -> Iterator[Row]:
    length = np.int64(LENGTH)
    cases = {
        "a launch with a keyword": lambda a: fill[LENGTH](a, value=2),
        "a launch with a default": lambda a: fill[LENGTH](a),  # noqa: PLW0108
        "a launch of np.int64 items": lambda a: fill[length](a, 2),
    }

    def contender(name: str, work: Callable) -> Contender:
        a = ht.zeros(LENGTH, np.float32, device)
        return _warmed(Contender(name, lambda: work(a), a.numpy, 1 / 1.5, device.synchronize))

    for name, launch in cases.items():
        pair = (
            contender("hetero", launch),
            contender("a plain launch", lambda a: fill[LENGTH](a, 2)),
        )
        yield from race(f"{device.name} {name}", np.full(LENGTH, 2), *pair, **_PACE)


def _new_arrays(device: ht.Device) -> Iterator[Row]:
    """Each beside two launches, which copy the right result."""
    host = uniform((SIDE, SIDE))
    a, total = ht.array(host, device=device), ht.empty((), np.float32, device)
    cases = {
        "ht.reduce(a)": (lambda: ht.reduce(a), host.sum(), 1),
        "ht.reduce(a, out=total)": (lambda: ht.reduce(a, out=total), host.sum(), 1),
        'ht.reduce(a, "max", axis=1)': (lambda: ht.reduce(a, "max", axis=1), host.max(1), 1),
        "ht.scan(a)": (lambda: ht.scan(a), host.cumsum(), None),
        "a.copy()": (a.copy, host, None),
        "ht.zeros": (lambda: ht.zeros(host.shape, np.float32, device), 0 * host, None),
    }
    for name, (work, expected, target) in cases.items():
        source = ht.array(np.resize(expected, LENGTH), device=device)
        to = ht.empty(LENGTH, np.float32, device)

        def twice(to: ht.Array = to, source: ht.Array = source) -> None:
            copy[LENGTH](to, source)
            copy[LENGTH](to, source)

        def copied(to: ht.Array = to, shape: tuple[int, ...] = expected.shape) -> np.ndarray:
            return np.resize(to.numpy(), shape)

        ours = keeping("hetero", work, wait=device.synchronize)
        theirs = Contender("two launches", twice, copied, target, device.synchronize)
        yield from race(f"{device.name} {name}", expected, _warmed(ours), _warmed(theirs), **_PACE)


def _views(device: ht.Device) -> Iterator[Row]:
    host = uniform((SIDE, SIDE))
    cases = {
        "a[3]": lambda a: a[3],
        "a[1:-1, ::2]": lambda a: a[1:-1, ::2],
        "a[..., None]": lambda a: a[..., None],
        "a.T": lambda a: a.T,
        "a.reshape(-1, 4)": lambda a: a.reshape(-1, 4),
    }
    a = ht.array(host, device=device)
    for name, view in cases.items():
        ours = keeping("hetero", lambda view=view: view(a))
        numpy = keeping("NumPy", lambda view=view: view(host))
        (row,) = race(f"{device.name} {name}", view(host), ours, numpy, **_PACE)
        yield Row(row.work, row.seconds, "the limit", _LONGEST_VIEW_SECONDS, 1)


def run() -> Iterator[Row]:
    for device in ht.devices():
        for measure in (_assignments, _spellings_of_a_launch, _new_arrays, _views):
            yield from measure(device)
