"""What `ht.profile` adds to kernels of about 100 microseconds."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError, Contender, Row, race, uniform

_KERNEL_SECONDS, _LAUNCHES = 1e-4, 500
_TARGET = 1 / 1.05


@ht.kernel
def triad(out, a, b):
    i = ht.global_id()
    out[i] = a[i] + 2 * b[i]


def _length_for(device: ht.Device) -> int:
    """The length at which a launch takes about `_KERNEL_SECONDS`."""
    length = 2**18
    for _ in range(6):
        arrays = [ht.full(length, 1, np.float32, device=device) for _ in range(3)]
        launch = partial(triad[length], *arrays)
        timer = Contender("", launch, arrays[0].numpy, wait=device.synchronize)
        seconds = min(timer.batch(50) for _ in range(5))
        length = ht.round_up(int(length * _KERNEL_SECONDS / seconds), 1024)
    return length


def _launches(length: int, arrays: list[ht.Array]) -> Callable[[], object]:
    def run() -> None:
        for _ in range(_LAUNCHES):
            triad[length](*arrays)

    return run


def _graph(length: int, arrays: list[ht.Array]) -> Callable[[], object]:
    with ht.capture() as graph:
        triad[length](*arrays)
    return partial(graph.run, _LAUNCHES)


def _rows(device: ht.Device) -> Iterator[Row]:
    length = _length_for(device)
    for name, prepare in (("launches", _launches), ("steps of a graph", _graph)):
        yield from _race(device, length, name, prepare)


def _race(device: ht.Device, length: int, name: str, prepare: Callable) -> Iterator[Row]:
    a, b = uniform(length), uniform(length, seed=1)
    inputs = [ht.array(each, device=device) for each in (a, b)]
    # Both write to one array, since its place in memory matters more than the profile does.
    out = ht.zeros(length, np.float32, device=device)
    work, last = prepare(length, [out, *inputs]), [ht.profile()]

    def profiled() -> None:
        with ht.profile() as last[0]:
            work()

    def plain() -> None:
        work()
        device.synchronize()

    def result_of(run: Callable[[], None]) -> np.ndarray:
        out[...] = 0
        run()
        return out.numpy()

    yield from race(
        f"{_LAUNCHES} {name}, profiled, {device}",
        a + 2 * b,
        Contender("hetero", profiled, partial(result_of, profiled)),
        Contender("without a profile", plain, partial(result_of, plain), _TARGET),
        rounds=15,
    )
    if [(row.name, row.calls) for row in last[0].rows] != [("triad", _LAUNCHES)]:
        raise AssertionError(f"wrong profile of {name}: {last[0].rows}")


def _on(backend: str) -> Iterator[Row]:
    if not (devices := ht.devices(backend)):
        raise AbsentError(f"there is no {backend} device")
    return _rows(devices[0])


on_cpu, on_cuda, on_opencl = (partial(_on, each) for each in ("cpu", "cuda", "opencl"))
