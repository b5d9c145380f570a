"""Where launches on NumPy arrays go when nobody says, and what that gains or saves."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import hetero as ht
from benchmarks import kernels
from benchmarks.timing import AbsentError, Contender, Row, race, uniform

_MOST_LAUNCHES = 40


def on(device: ht.Device, launch: Callable[[], None]) -> None:
    with device:
        launch()


def compare(
    work: str, launcher, make_arguments, expected, wanted: ht.Device, other: ht.Device
) -> Iterator[Row | str]:
    ours, theirs = make_arguments(), make_arguments()
    choices = []
    for _ in range(_MOST_LAUNCHES):
        choices.append(launcher.explain(*ours).device)
        launcher(*ours)
    settled = 1 + max(
        (number + 1 for number, each in enumerate(choices) if each is not choices[-1]), default=0
    )
    verdict = "met" if choices[-1] is wanted else "MISSED"
    yield f"{work}: on {choices[-1]} from launch {settled}; {wanted} is the target: {verdict}"
    yield from race(
        work,
        expected,
        Contender("hetero", partial(launcher, *ours), lambda: ours[0]),
        Contender(
            f"forced onto {other}",
            partial(on, other, partial(launcher, *theirs)),
            lambda: theirs[0],
        ),
    )


def run() -> Iterator[Row | str]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    cpu, gpu = ht.device("cpu"), ht.device("cuda")
    b, c = uniform(2**25), uniform(2**25, seed=1)
    yield from compare(
        "dispatched triad, 2^25 float32",
        kernels.triad[b.shape],
        lambda: (np.zeros_like(b), b, c, 0.4),
        b + 0.4 * c,
        cpu,
        gpu,
    )
    picture = np.zeros((4096, 4096), np.int32)
    on(cpu, partial(kernels.mandelbrot[picture.shape], picture, 256))
    yield from compare(
        "dispatched Mandelbrot, 4096^2",
        kernels.mandelbrot[picture.shape],
        lambda: (np.zeros_like(picture), 256),
        picture,
        gpu,
        cpu,
    )
