"""Launches on NumPy arrays that name no device, against the best fixed device for each."""

import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import hetero as ht
from benchmarks import kernels
from benchmarks.timing import AbsentError, Contender, Row, race, uniform

_SIDES = (16, 128, 512, 1024, 4096)
_WARM_UPS = 12


@ht.kernel
def potential(out, places, sources):
    i = ht.global_id()
    total = 0.0
    for k in range(sources):
        total += 1 / math.sqrt((places[i] - places[k]) ** 2 + 1)
    out[i] = total


def waves(x):
    for _ in range(40):
        x = math.cos(x)
    return x


def cases(side: int) -> dict[str, tuple]:
    """Each launcher with its output's shape and type, and its other arguments."""
    x = uniform(side * side)
    image, flat = x.reshape(side, side), (x.shape, np.float32)
    return {
        "triad": (kernels.triad[x.shape], flat, x, x[::-1].copy(), 0.4),
        "exp": (kernels.apply[x.shape], flat, x, kernels.bell),
        "40 cosines": (kernels.apply[x.shape], flat, x, waves),
        "5x5 mean": (kernels.mean_5x5[image.shape], (image.shape, np.float32), image),
        "potential": (potential[x.shape], flat, x, 256),
        "Mandelbrot": (kernels.mandelbrot[image.shape], (image.shape, np.int32), 256),
    }


def on(device: ht.Device, launch: Callable[[], None]) -> None:
    with device:
        launch()


def against_the_best(work: str, launcher, form, *others) -> Row:
    outs = np.zeros((3, *form[0]), form[1])
    launches = [partial(launcher, out, *others) for out in outs]
    fixed = [
        Contender(
            f"fixed on {name}", partial(on, ht.device(name), launch), partial(np.asarray, out)
        )
        for name, launch, out in zip(("cpu", "cuda"), launches[1:], outs[1:], strict=True)
    ]
    for contender in fixed:
        contender.run()
    for _ in range(_WARM_UPS):
        launches[0]()
    ours = Contender("hetero", launches[0], lambda: outs[0])
    options = {"tolerance": 1e-4, "rounds": 3, "batch_seconds": 0.01, "rest_seconds": 0}
    best = min(race(work, outs[1], ours, *fixed, **options), key=lambda row: row.peer_seconds)
    best.work += f": {launcher.explain(outs[0], *others).device}"
    best.target = min(1 / 1.5, best.peer_seconds / (best.peer_seconds + 1e-5))
    return best


def run() -> Iterator[Row | str]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    speeds = []
    for side in _SIDES:
        for name, case in cases(side).items():
            row = against_the_best(f"dispatched {name}, {side}^2", *case)
            speeds.append(row.peer_seconds / row.seconds)
            yield row
    mean = statistics.geometric_mean(speeds)
    verdict = "met" if mean >= 1 / 1.15 else "MISSED"
    yield f"geometric mean {mean:.2f}x; target {1 / 1.15:.2f}x {verdict}"
