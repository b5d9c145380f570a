"""Resident arrays, which live on the workers' devices, cut along their first axis."""

import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accesses import Window, as_index, volume
from hetero.compiler.signature import canonical
from hetero.language.errors import DeviceError
from hetero.runtime.arguments.stand_ins import SpreadArray
from hetero.runtime.dtypes import element_type
from hetero.runtime.memory.storage import HostArray, new_host_array
from hetero.runtime.support.packings import host_fields
from hetero.spreading.arrays.sources import (
    ElementSource,
    grown,
    source_of,
    stand_in_for,
    windows_in,
)
from hetero.spreading.on_device import held
from hetero.spreading.on_device.time_steps import is_kernels_own
from hetero.spreading.tiling import areas, memmap
from hetero.spreading.workers.interface import HaloPiece, Worker

_MOVED_AT_ONCE = 2**26  # bytes
_EQUALLY_FAST = 1.5  # the ratio of two measured speeds that is put down to noise
_ARRAYS_TO_FIT = 4  # a program is taken to need this many arrays like its first


class Resident(SpreadArray):
    """An array that lives in parts on the devices of a `ht.spread`."""

    def __init__(self, host: HostArray, workers: Sequence[Worker], shares: Sequence[float]) -> None:
        """`host` may be the stand-in of a stored array."""
        dtype, fields = element_type(host.dtype, "host"), host_fields(host)
        self._sources = [
            ResidentSource(e.shape, canonical(e.dtype), workers, shares) for e in fields
        ]
        self._stand_in = stand_in_for(host.shape, dtype, self._sources)
        for source, field in zip(self._sources, fields, strict=True):
            source.load(field)

    def numpy(self) -> HostArray:
        """A copy on the host."""
        host = new_host_array(self.shape, self.dtype)
        for source, field in zip(self._sources, host_fields(host), strict=True):
            source.read_into(field, areas.whole_window(field.shape))
        return host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a resident array always has to be copied to become a NumPy array.")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> str:
        raise TypeError(
            "a resident array cannot be copied or pickled. Use its .numpy(). A kernel for Dask "
            "workers must get it as an argument, not as a global."
        )

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self._sources[0].workers)
        return f"<hetero resident array of shape {self.shape} and type {self.dtype}, on {names}>"


def shares_of(workers: Sequence[Worker], nbytes: int) -> list[float]:
    """How much of each array a worker gets, in proportion to the speed of its memory.

    If arrays of `nbytes` would then not fit, it goes by the size of that memory.
    """
    shares = [1.0] * len(workers)
    if len({each.ask(held.kind_of) for each in workers}) > 1:
        speeds = [each.ask(held.bandwidth) for each in workers]
        shares = [
            1 if each * _EQUALLY_FAST > max(speeds) else each / max(speeds) for each in speeds
        ]
    needs = (_ARRAYS_TO_FIT * nbytes * each / sum(shares) for each in shares)
    fits = all(need <= worker.memory for need, worker in zip(needs, workers, strict=True))
    return shares if fits else [each.memory for each in workers]


class ResidentSource(ElementSource):
    """Worker `k` has the rows from `bounds[k]` to `bounds[k + 1]`. A 0-d array is one row."""

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype[Any],
        workers: Sequence[Worker],
        shares: Sequence[float],
        like: "ResidentSource | None" = None,
    ) -> None:
        super().__init__(shape, dtype)
        self.workers, self._shares, self._shape = workers, shares, shape or (1,)
        self.problem = ""  # why its values cannot be trusted any more
        self.settle: Callable[[], None] = lambda: None  # runs the time steps on it that still wait
        sums = [*accumulate(shares, initial=0)]
        self.bounds = [round(self._shape[0] * each / sums[-1]) for each in sums]
        self.tokens = [uuid.uuid4().hex for _ in workers]
        weakref.finalize(self, _drop, workers, self.tokens).atexit = False
        for part, (start, stop) in enumerate(pairwise(self.bounds)):
            own, model = (stop - start, *self._shape[1:]), like.tokens[part] if like else ""
            workers[part].ask(held.allocate, self.tokens[part], own, dtype, model)

    def copy(self) -> HostArray:
        """The stand-in of a copy, which is made on the devices."""
        self.check()
        twin = ResidentSource(self.shape, self.dtype, self.workers, self._shares, like=self)
        return stand_in_for(self.shape, self.dtype, [twin])

    def check(self) -> None:
        """Call this before each use."""
        self.settle()
        if self.problem:
            raise DeviceError(f"the resident array is lost: {self.problem}. Make it again.")

    def check_workers(self) -> None:
        if gone := [each.name for each in self.workers if each.has_left()]:
            self.problem = self.problem or f"{gone[0]} has left the cluster"
        self.check()

    def spoil(self, error: BaseException) -> None:
        """Hear that a launch which wrote it has ended in an error."""
        if not is_kernels_own(error):
            cause = f" ({error})" if isinstance(error, Exception) else " by Ctrl-C"
            self.problem = self.problem or f"a launch that wrote it was cut short{cause}"

    def load(self, host: HostArray) -> None:
        stored = source_of(host)
        for part, _, window, own in self._pieces(areas.whole_window(self.shape)):
            values = stored.read(window) if stored else host[as_index(window)]
            self._ask(part, held.write, own, values)
            memmap.release(values)

    def read_into(self, out: HostArray, window: Window) -> None:
        self.check()
        for part, to, _, own in self._pieces(window):
            out[as_index(to)] = self._ask(part, held.read, own).reshape(areas.shape_of_window(to))

    def write(self, window: Window, values: HostArray) -> None:
        for part, place, _, own in self._pieces(window):
            self._ask(part, held.write, own, values[as_index(place)])

    def update(self, window: Window, change: Callable[[HostArray], object]) -> None:
        self.read_into(values := np.empty(areas.shape_of_window(window), self.dtype), window)
        change(values)
        self.write(window, values)

    def halos(self, window: Window, to: Window) -> Iterator[HaloPiece]:
        """The pieces with which a worker fills the window `to` of a tile's buffer."""
        for part, place, _, own in self._pieces(window):
            moved = tuple(
                (a + start, b + start) for (a, b), (start, _) in zip(place, to, strict=True)
            )
            yield HaloPiece(self.tokens[part], self.workers[part].address, own, moved)

    def _pieces(self, window: Window) -> Iterator[tuple[int, Window, Window, Window]]:
        """For each piece of a window: its part, and where it lies in the window, in the array,
        and in that part.
        """
        rows, *others = window or ((0, 1),)
        for part, (start, stop) in enumerate(pairwise(self.bounds)):
            shared = (max(rows[0], start), min(rows[1], stop)), *others
            if volume(shared):
                sides = grown(
                    (1,) * len(shared), self._shape, _MOVED_AT_ONCE // self.dtype.itemsize
                )
                for (first, last), *rest in windows_in(shared, sides):
                    piece = ((first, last), *rest)[: len(window)]
                    yield (
                        part,
                        areas.within(window, piece),
                        piece,
                        ((first - start, last - start), *rest),
                    )

    def _ask(self, part: int, function: Callable[..., Any], own: Window, *values: HostArray) -> Any:
        shaped = (each.reshape(areas.shape_of_window(own)) for each in values)
        try:
            return self.workers[part].ask(function, self.tokens[part], own, *shaped)
        except DeviceError as error:
            name = self.workers[part].name
            raise DeviceError(
                f"the part of the resident array on {name} is lost: {error}"
            ) from error


def _drop(workers: Sequence[Worker], tokens: list[str]) -> None:
    for worker, token in zip(workers, tokens, strict=True):
        worker.tell(held.drop, token)
