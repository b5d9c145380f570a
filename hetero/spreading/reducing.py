"""`ht.reduce` and `ht.scan` inside a `ht.spread`.

Each tile is reduced or scanned on its device by the ordinary function. The host joins the tiles'
results in a fixed order. A scan goes over the data twice: for each tile's total, and then for the
results, which start from the total of all tiles before.
"""

import math
import threading
import warnings
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hetero.arrays import creation, reductions, results, transfers
from hetero.compiler.analysis.accesses import Window, as_index
from hetero.compiler.signature import canonical, is_half
from hetero.language.errors import KernelWarning
from hetero.language.ids import global_id
from hetero.primitives.operators import Operator, combine, operator_into
from hetero.runtime import registry
from hetero.runtime.arguments import stand_ins
from hetero.runtime.arguments.flattening import Arguments, as_array
from hetero.runtime.arguments.overlaps import may_overlap
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.kernel import MOST_AXES, kernel
from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.memory.storage import DeviceArgument, HostArray, address_of
from hetero.spreading.arrays.chunks import ChunkWriter
from hetero.spreading.arrays.sources import source_of, stand_in_for
from hetero.spreading.arrays.stored import StoredField
from hetero.spreading.arrays.temporary import TemporarySource
from hetero.spreading.tiling import areas, memmap
from hetero.spreading.tiling.feeds import Feed, HostFeed, ResidentFeed, StoredFeed
from hetero.spreading.tiling.pipeline import LaunchPipeline
from hetero.spreading.tiling.tiles import Tiling
from hetero.spreading.tiling.writes import DISJOINT


def is_spread(x: Any, out: Any) -> bool:
    """Whether a call is for `ht.spread`. A device array is reduced where it is."""
    if stand_ins.needs_spread(x) or (
        stand_ins.needs_spread(out) and not isinstance(x, DeviceArgument)
    ):
        return True
    given = [each for each in (x, out) if each is not None]
    is_on_host = all(
        transfers.is_array(e) and isinstance(as_array(e, "an array"), np.ndarray) for e in given
    )
    return is_on_host and x is not None and math.prod(x.shape) > 1 and len(x.shape) <= MOST_AXES


def reduce(spreader: Any, x: Any, op: Any, axis: Any, identity: Any, out: Any) -> Any:
    source, to = _operands(spreader, x, out)
    axes = reductions.checked_axes(axis, source.ndim)
    shape = tuple(length for number, length in enumerate(source.shape) if number not in axes)
    operator, result = _checked(source, op, identity, to, shape)
    if source.size <= 1:
        plain = partial(reductions.reduce, op=op, axis=axis, identity=identity)
        return _of_few(spreader, plain, source, result, out)
    ending = _Reducing(op, operator, tuple(sorted(axes)))
    job = _job(spreader, "reduce", source, result, np.dtype(bool), ending)
    with _feed_for(result, job.budget.left_for_chunks() // 2) as feed:
        ending.begin(job.tiling, feed, result.dtype)
        spreader.carry_out(job)
        ending.end()
    return results.given_back(result, out)


def scan(spreader: Any, x: Any, op: Any, is_exclusive: bool, identity: Any, out: Any) -> Any:
    source, to = _operands(spreader, x, out)
    operator, result = _checked(source, op, identity, to, (source.size,))
    start = reductions.checked_identity(identity, op, operator, to, is_neutral=True)
    if is_exclusive and start is None:
        raise ValueError(reductions.NO_IDENTITY)
    if source.size <= 1:
        plain = partial(reductions.scan, op=op, exclusive=is_exclusive, identity=identity)
        return _of_few(spreader, plain, source, result, out)
    ending = _Scanning(op, operator, source.shape, is_exclusive, start)
    job = _job(spreader, "scan", source, result, operator.dtype, ending)
    if job.tiling.total > 1:
        spreader.carry_out(job)
    with _feed_for(result, job.budget.left_for_chunks() // 2) as feed:
        ending.begin(feed, result.dtype)
        spreader.carry_out(job)
    return results.given_back(result, out)


def _operands(spreader: Any, x: Any, out: Any) -> tuple[HostArray, HostArray | None]:
    source: Any = spreader.stand_in(x, "x") if stand_ins.needs_spread(x) else x
    to: Any = spreader.stand_in(out, "out") if stand_ins.needs_spread(out) else out
    source, to = results.operand(source, "x"), None if out is None else results.destination(to)
    if to is not None and (
        not isinstance(to, np.ndarray) or isinstance(source_of(to), TemporarySource)
    ):
        raise TypeError("inside ht.spread, out must be a NumPy, stored or resident array.")
    return source, to


def _checked(
    source: HostArray, op: Any, identity: Any, to: HostArray | None, shape: tuple[int, ...]
) -> tuple[Operator, HostArray]:
    """The operator, and the array for the result."""
    operator, warning = reductions.checked_operator(source, op, to, shape)
    reductions.checked_identity(identity, op, operator, to, is_neutral=False)
    if warning:
        warnings.warn(warning, KernelWarning, stacklevel=5)
    dtype = canonical(source.dtype) if is_half(source.dtype) else operator.dtype
    return operator, results.allocator_on(None, shape, dtype)() if to is None else to  # type: ignore[return-value]


def _of_few(spreader: Any, plain: Any, source: HostArray, result: HostArray, out: Any) -> Any:
    """One element or none are not worth tiles."""
    host, values = np.zeros(source.shape, source.dtype), np.empty(result.shape, result.dtype)
    if source.size:
        spreader.deferrals.add(
            Launch(_COPY, (), Arguments(["to", "x"], [host, source])), is_tiled=False
        )
    with registry.device("cpu"):
        plain(host, out=values)
    with _feed_for(result, 0) as feed:
        if values.size:
            feed.write(areas.whole_window(result.shape), values)
    return results.given_back(result, out)


def _copy(to: Any, x: Any) -> None:
    to[...] = x


def _standing_for(name: str) -> Definition:
    """A kernel that touches what a reduction or a scan does. It is analysed, but never run."""

    def touch(room: Any, x: Any) -> None:
        room[global_id()] = x[global_id()] != 0

    touch.__name__ = name  # for messages and the progress bar
    return Definition(touch, None, "standard", checked=True)  # type: ignore[arg-type]


_DEFINITIONS = {name: _standing_for(name) for name in ("reduce", "scan")}
_COPY = Definition(_copy, None, "standard", checked=True)  # type: ignore[arg-type]


def _job(
    spreader: Any, name: str, source: HostArray, result: HostArray, room: np.dtype[Any], ending: Any
) -> Any:
    """`room` is a type with as many bytes as the work needs for each element."""
    scratch = stand_in_for(source.shape, room, [TemporarySource(source.shape, room)])
    places = {(address_of(each), each.dtype, each.shape, each.strides) for each in (source, result)}
    if may_overlap(source, result) and len(places) > 1:  # a tile may replace its own elements
        source = origin.copy() if (origin := source_of(source)) else memmap.copy_of(source)
    launch = Launch(_DEFINITIONS[name], source.shape, Arguments(["room", "x"], [scratch, source]))
    launches = spreader.deferrals.pipeline_for(launch, result, f"ht.{name}")
    tile = spreader.tile if spreader.tile and len(spreader.tile) == source.ndim else None
    if tile and ending.is_in_rows and not Tiling.even(source.shape, tile).is_in_rows:
        tile = None
    return spreader.job_for(LaunchPipeline(launches), tile, ending)


def _feed_for(result: HostArray, nbytes: int) -> Feed:
    source = source_of(result)
    if isinstance(source, StoredField):
        writer = partial(ChunkWriter, source, "out", areas.whole_window(result.shape), nbytes)
        return StoredFeed(result, DISJOINT, source, None, writer)
    return ResidentFeed(result, DISJOINT, source) if source else HostFeed(result, DISJOINT)


def _cast(values: HostArray, dtype: np.dtype[Any]) -> HostArray:
    with np.errstate(all="ignore"):  # as on a device
        return values.astype(canonical(dtype), copy=False)


def _new_beside(x: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    is_on_host = isinstance(x, np.ndarray) or x.device.backend == "cpu"
    return np.empty(shape, dtype) if is_on_host else creation.empty(shape, dtype, x.device)


class _TileReduction(NamedTuple):
    """The carry has the axes to reduce, since those depend on the tiles."""

    op: Any
    dtype: np.dtype[Any]

    def __call__(self, x: Any, axes: tuple[int, ...]) -> HostArray:
        shape = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
        return np.asarray(
            reductions.reduce(x, self.op, axis=axes, out=_new_beside(x, shape, self.dtype))
        )


class _Reducing:
    """Joins the results of the tiles that share elements of the result, in C order.

    A user's function need not commute. Tiles then reduce only the axes from the last one that is
    cut, and the host reduces the others at the end.
    """

    is_in_rows = False

    def __init__(self, op: Any, operator: Operator, axes: tuple[int, ...]) -> None:
        self.finish = _TileReduction(op, operator.dtype)
        self._op, self._operator, self._axes, self._lock = op, operator, axes, threading.Lock()
        # By window of the result: the total so far, the next tile's turn, and tiles that are early.
        self._totals: dict[Window, tuple[HostArray | None, int]] = {}
        self._early: dict[Window, dict[int, HostArray]] = defaultdict(dict)

    def begin(self, tiling: Tiling, feed: Feed, dtype: np.dtype[Any]) -> None:
        self._tiling, self._feed, self._dtype = tiling, feed, dtype
        cut = [axis for axis in self._axes if tiling.counts[axis] > 1]
        first = max(cut, default=0) if self._operator.neutral is None else 0
        self._in_tiles = tuple(axis for axis in self._axes if axis >= first)
        self._kept = [axis for axis in range(len(tiling.shape)) if axis not in self._in_tiles]
        shape = [tiling.shape[axis] for axis in self._kept]
        self._rest = None if self._in_tiles == self._axes else np.empty(shape, self._operator.dtype)

    def carry(self, box: Box) -> tuple[int, ...]:
        return self._in_tiles

    def add(self, box: Box, finished: HostArray) -> None:
        window = tuple((box.origin[k], box.origin[k] + box.extent[k]) for k in self._kept)
        places, turn, count = self._tiling.places(box), 0, 1
        for axis in self._in_tiles:
            turn, count = (
                turn * self._tiling.counts[axis] + places[axis],
                count * self._tiling.counts[axis],
            )
        with self._lock:
            early, (total, due) = self._early[window], self._totals.pop(window, (None, 0))
            early[turn] = finished
            while due in early:
                total, due = self._joined(total, early.pop(due)), due + 1
            if due < count:
                self._totals[window] = total, due
                return
            del self._early[window]
        assert total is not None
        if self._rest is None:
            self._feed.write(window, _cast(total, self._dtype))
        else:
            self._rest[as_index(window)] = total

    def end(self) -> None:
        if self._rest is not None:
            axes = tuple(self._kept.index(each) for each in self._axes if each in self._kept)
            with registry.device("cpu"):
                total = self.finish(self._rest, axes)
            self._feed.write(areas.whole_window(total.shape), _cast(total, self._dtype))

    def _joined(self, total: HostArray | None, new: HostArray) -> HostArray:
        if total is None:
            return new
        if self._op == "sum" and new.dtype.kind in "fc":  # thousands of tiles would add up errors
            total = total.astype(np.promote_types(new.dtype, np.float64), copy=False)
        if isinstance(self._op, str) and isinstance(self._operator.function, np.ufunc):
            with np.errstate(all="ignore"):
                return np.asarray(self._operator.function(total, new))
        with registry.device("cpu"):
            return self.finish(np.stack([total, new]), (0,))


@kernel
def _continued(totals: Any, op: Any, carry: Any) -> None:
    totals[global_id()] = combine(op, totals.dtype.type, carry, totals[global_id()])


class _TileScan(NamedTuple):
    """Without a carry, it gives the tile's total. The carry of the first tile is empty."""

    op: Any
    dtype: np.dtype[Any]

    def __call__(self, x: Any, carry: tuple[Any, ...] | None) -> HostArray:
        if carry is None:
            return _TileReduction(*self)(x, tuple(range(x.ndim)))
        totals = reductions.scan(x, self.op, out=_new_beside(x, (x.size,), self.dtype))
        if carry:
            _continued[x.size](
                totals, operator_into(self.op, self.dtype, self.dtype).function, *carry
            )
        return np.asarray(totals)


class _Scanning:
    is_in_rows = True

    def __init__(
        self, op: Any, operator: Operator, shape: tuple[int, ...], is_exclusive: bool, start: Any
    ) -> None:
        self.finish = _TileScan(op, operator.dtype)
        self._shape, self._is_exclusive, self._start = shape, is_exclusive, start
        self._totals: dict[int, HostArray] = {}  # like the carries, by the tile's first element
        self._carries: dict[int, Any] = {}
        self._feed: Feed | None = None

    def begin(self, feed: Feed, dtype: np.dtype[Any]) -> None:
        """Begin the second pass."""
        self._feed, self._dtype = feed, dtype
        if firsts := sorted(self._totals):
            with registry.device("cpu"):
                carries = self.finish(np.stack([self._totals[each] for each in firsts]), ())
            self._carries = dict(zip(firsts[1:], carries, strict=False))

    def carry(self, box: Box) -> tuple[Any, ...] | None:
        first = self._first_of(box)
        return ((self._carries[first],) if first else ()) if self._feed else None

    def add(self, box: Box, finished: HostArray) -> None:
        first = self._first_of(box)
        if not self._feed:
            self._totals[first] = finished
            return
        values = _cast(finished, self._dtype)
        if self._is_exclusive:
            values[1:] = values[:-1]
            values[:1] = _cast(np.asarray(self._carries.get(first, self._start)), self._dtype)
        self._feed.write(((first, first + len(values)),), values)

    def _first_of(self, box: Box) -> int:
        return int(np.ravel_multi_index(box.origin, self._shape))
