"""What a program is made of, and how hetero runs it. Nothing here needs a peer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

import hetero as ht
from benchmarks.timing import Contender

PRECISIONS = ("standard", "fast")
TINY = 0  # in place of a divisor of the sizes


@ht.kernel
def _draw(out, seed, low, width):
    i = ht.global_id()
    out[i] = low + width * ht.random.uniform(seed, i)


class Zeros:
    def __init__(self, *shape: int, dtype: type = np.float32) -> None:
        self.shape, self.dtype = shape, dtype

    def on(self, device: ht.Device, seed: int) -> ht.Array:
        return ht.zeros(self.shape, self.dtype, device)


class Random(Zeros):
    """Floats from -1 to 1, so that a sum stays small and shows one missing term."""

    low, high = -1.0, 1.0

    def on(self, device: ht.Device, seed: int) -> ht.Array:
        if np.dtype(self.dtype).kind == "c":
            real, imaginary = Random(2, *self.shape).on(device, seed).numpy()
            return ht.array(real + 1j * imaginary, self.dtype, device)
        flat = ht.empty(math.prod(self.shape), self.dtype, device)
        _draw[flat.size](flat, seed, np.float32(self.low), np.float32(self.high - self.low))
        return flat.reshape(self.shape)


class Integers(Random):
    def __init__(self, *shape: int, below: int, dtype: type = np.int32) -> None:
        super().__init__(*shape, dtype=dtype)
        self.low, self.high = 0, below


class Given(Zeros):
    def __init__(self, values: np.ndarray) -> None:
        super().__init__(*values.shape, dtype=values.dtype.type)
        self.values = values

    def on(self, device: ht.Device, seed: int) -> ht.Array:
        return ht.array(self.values, device=device)


@dataclass(frozen=True)
class Program:
    """A kernel, the arrays that it works on, and the same job in other libraries.

    A formula takes a library, such as `numpy` or `torch`, and then the kernel's arguments. It
    returns the results. If it has to prepare something that is not to be timed, it returns a
    function that gives them.
    """

    name: str
    function: Callable
    launch: Callable[..., tuple]  # from the sizes, gives the launch's shape and then the arguments
    sizes: tuple[int, ...]  # on a GPU; a CPU divides the first
    tiny: tuple[int, ...]
    formula: Callable
    special: dict[str, Callable] = field(default_factory=dict)  # formulas for single libraries
    results: int = 1  # how many of the first arguments are results
    steps: int = 0  # if any, a graph repeats the launch, swapping the first two arguments
    tolerance: float = 1e-4  # as a share of the largest result; integers have to be equal
    misses: float = 0  # the share of results that may differ, where rounding decides a near tie
    # The ten programs of the headline have targets of their own, for each backend and precision.
    targets: dict[str, tuple[float, float]] | None = None

    def sized(self, divisor: int) -> tuple[int, ...]:
        return self.tiny if divisor == TINY else (self.sizes[0] // divisor, *self.sizes[1:])

    def arguments(self, device: ht.Device, divisor: int) -> tuple[int | tuple[int, ...], list]:
        """The launch's shape and its arguments, which have the same values on every device."""
        shape, *wanted = self.launch(*self.sized(divisor))
        return shape, [
            each.on(device, seed) if isinstance(each, Zeros) else each
            for seed, each in enumerate(wanted)
        ]

    @property
    def written(self) -> int:
        """How many of the first arguments each contender needs its own copy of."""
        return 2 if self.steps else self.results

    def contender(self, precision: str, shape: int | tuple[int, ...], arguments: list) -> Contender:
        """hetero's. It changes none of `arguments`, and its result is a list of `ht.Array`s."""
        own = [each.copy() for each in arguments[: self.written]] + arguments[self.written :]
        launch = kernel_of(self.function, precision)[shape]
        run = partial(launch, *own)
        if self.steps:
            with ht.capture() as two_steps:
                launch(own[1], own[0], *own[2:])
                launch(*own)
            run = partial(two_steps.run, self.steps // 2)
        name = "hetero" if precision == "standard" else f"hetero, {precision}"
        return Contender(name, run, lambda: own[: self.results], wait=own[0].device.synchronize)


@cache
def kernel_of(function: Callable, precision: str):
    return ht.kernel(precision=precision)(function)


def assign(xp, out, value):
    """`out[...] = value` for a formula. JAX's arrays cannot be written."""
    if xp.__name__ == "jax.numpy":
        return value
    out[...] = value
    return out
