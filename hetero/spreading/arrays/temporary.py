"""Temporary arrays, and the deferred launches that write them."""

import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler.analysis.accumulators import find_accumulators
from hetero.language.errors import Error
from hetero.runtime.arguments.overlaps import may_overlap
from hetero.runtime.arguments.stand_ins import SpreadArray
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.arrays.sources import ElementSource, fields_in, source_of, stand_in_for
from hetero.spreading.tiling import areas, writes
from hetero.spreading.tiling.footprints import finder_for

_FEWEST_READERS = 16  # work-items for each element, from which a temporary is kept whole


class Temporary(SpreadArray):
    """An array that exists only in tiles, inside the block of a `ht.spread`."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._sources = [TemporarySource(*each) for each in fields_in(shape, dtype)]
        self._stand_in = stand_in_for(shape, dtype, self._sources)

    def __repr__(self) -> str:
        return f"<hetero temporary of shape {self.shape} and type {self.dtype}>"

    def __array__(self, *options: Any, **named: Any) -> HostArray:
        raise TypeError(
            "a temporary never exists whole, so it cannot be read. Launch a kernel that copies it "
            "to a real array."
        )


class TemporarySource(ElementSource):
    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        super().__init__(shape, dtype)
        self.history: list[DeferredLaunch] = []  # all that computing it takes, in order
        self.is_used = False  # something has read it since it was last written
        self.problem = ""  # why it cannot be read any more
        self.values: HostArray | None = None  # all its elements, if it is kept whole


class DeferredLaunch:
    def __init__(self, launch: Launch, number: int) -> None:
        self.launch, self.number = launch, number
        self.inputs = _arrays(launch, launch.specialisation.reads)


def _arrays(launch: Launch, leaves: frozenset[int]) -> dict[int, Any]:
    return {leaf: launch.arguments.arrays[leaf] for leaf in launch.given_leaves if leaf in leaves}


def _temporaries(launch: Launch, leaves: frozenset[int]) -> Iterator[tuple[int, TemporarySource]]:
    found = ((leaf, source_of(array)) for leaf, array in _arrays(launch, leaves).items())
    return ((leaf, each) for leaf, each in found if isinstance(each, TemporarySource))


class Deferrals:
    """The temporaries of one `ht.spread`. It decides which launches run, and with which others.

    `run` gets the launches of a pipeline in order, and whether the user's tile applies. `most_kept`
    is the size in bytes of the largest temporary that may be kept whole.
    """

    def __init__(self, run: Callable[..., None], most_kept: int) -> None:
        self._run, self._most_kept, self._count = run, most_kept, 0
        self._live: weakref.WeakSet[Temporary] = weakref.WeakSet()
        self._deferred: weakref.WeakSet[DeferredLaunch] = weakref.WeakSet()
        self.outer: Deferrals | None = None  # those of the spread that encloses this one

    def new(self, shape: Shape, dtype: np.dtype[Any]) -> Temporary:
        self._live.add(temporary := Temporary(shape, dtype))
        weakref.finalize(temporary, _forget, temporary._sources).atexit = False
        return temporary

    @property
    def has_temporaries(self) -> bool:
        return bool(self._live) or bool(self.outer and self.outer.has_temporaries)

    def owns(self, temporary: Temporary) -> bool:
        return temporary in self._live

    def close(self) -> None:
        for temporary in self._live:
            _forget(temporary._sources)
        self._live.clear()
        self.outer = None

    def add(self, launch: Launch, *, is_tiled: bool = True) -> None:
        """Defer a launch if it writes only temporaries, and else run it."""
        if not self.has_temporaries:
            self._run([launch], is_tiled=is_tiled)
            return
        earlier = self._needed_by(launch)
        launch, specialisation = _with_kept(launch), launch.specialisation
        made = dict(_temporaries(launch, specialisation.writes))
        is_real = len(made) < len(specialisation.writes) or not made
        if made:
            _check_deferrable(launch, made)
        read = [each for _, each in _temporaries(launch, specialisation.reads)]
        for leaf, array in _arrays(launch, specialisation.writes).items():
            self.before_write(
                array, f"`{launch.name}` writes `{launch.arguments.names[leaf]}`", read
            )
        if is_real:
            self._run([*(each.launch for each in earlier), launch], is_tiled=is_tiled)
        for source in read:
            source.is_used = True
        self._count += 1
        deferred, whole = DeferredLaunch(launch, self._count), finder_for(launch).of(launch.box)
        self._deferred.add(deferred)
        for leaf, source in made.items():
            is_new = whole[leaf].is_overwritten and areas.size_of(whole[leaf].area) == math.prod(
                source.shape
            )
            source.history = _in_order([*earlier, *(() if is_new else source.history), deferred])
            source.is_used, source.problem = False, "" if is_new else source.problem

    def pipeline_for(self, launch: Launch, out: HostArray | None, caller: str) -> list[Launch]:
        """The launches that a reduction needs, for which `launch` stands."""
        earlier = self._needed_by(launch)
        launch = _with_kept(launch)
        read = [each for _, each in _temporaries(launch, launch.specialisation.reads)]
        if out is not None:
            self.before_write(out, f"{caller} writes out", read)
        for source in read:
            source.is_used = True
        return [*(each.launch for each in earlier), launch]

    def before_write(self, array: HostArray, deed: str, read: list[TemporarySource]) -> None:
        """Refuse to write what a deferred launch needs. A used temporary just becomes invalid."""
        if self.outer:
            self.outer.before_write(array, deed, [])
        needing = {
            each
            for each in self._deferred
            if any(may_overlap(e, array) for e in each.inputs.values())
        }
        readers = {
            source: each.launch
            for source in (self._sources() if needing else ())
            for each in source.history
            if each in needing and source is not source_of(array)
        }
        for source, reader in readers.items():
            if source in read or not source.is_used:
                raise Error(
                    f"{deed}, which the deferred launch of `{reader.name}` still needs: that runs "
                    "only when its temporary is read. Write to another array, or a new temporary."
                )
        for source, reader in readers.items():
            _forget([source])
            source.problem = (
                f"cannot be computed any more. It needs an input of `{reader.name}`, and then "
                f"{deed}. Launch the kernels that write the temporary again"
            )

    def _sources(self) -> list[TemporarySource]:
        return [each for temporary in self._live for each in temporary._sources]

    def _needed_by(self, launch: Launch) -> list[DeferredLaunch]:
        needed, specialisation = [], launch.specialisation
        for leaf, source in _temporaries(launch, specialisation.reads):
            is_unset = (
                not (source.history or leaf in specialisation.writes) and source.values is None
            )
            if problem := source.problem or "has not been written by any launch" * is_unset:
                raise Error(f"`{launch.arguments.names[leaf]}` is a temporary that {problem}.")
            if source.history and self._is_worth_keeping(source, launch, leaf):
                self.keep(source)
            needed += source.history
        return _in_order(needed)

    def _is_worth_keeping(self, source: TemporarySource, reader: Launch, leaf: int) -> bool:
        """Many tiles need the same elements of a histogram, say, and each would compute them."""
        finder, size = finder_for(reader), math.prod(source.shape)
        is_shared = finder.of(finder.middle)[leaf] == finder.of(finder.whole)[leaf]
        if source.nbytes > self._most_kept or not (
            is_shared or size * _FEWEST_READERS <= reader.count
        ):
            return False
        others = (e for other in self._sources() if other is not source for e in other.history)
        return not any(source_of(array) is source for e in others for array in e.inputs.values())

    def keep(self, source: TemporarySource) -> None:
        """Compute all of a temporary, which from now on is an array on the host."""
        source.values, history = np.zeros(source.shape, source.dtype), source.history
        try:
            launches = [_with_kept(each.launch) for each in history]
            for place, each in enumerate(history):
                written = _temporaries(each.launch, each.launch.specialisation.writes)
                if any(source is other for _, other in written):
                    self._run(
                        [*launches[:place], _with_only(launches[place], source.values)],
                        is_tiled=False,
                    )
        except BaseException:
            source.values = None
            raise
        source.history = []


def _in_order(deferred: list[DeferredLaunch]) -> list[DeferredLaunch]:
    return sorted(set(deferred), key=lambda each: each.number)


def _forget(sources: list[TemporarySource]) -> None:
    for source in sources:
        source.history = []


def _with_kept(launch: Launch) -> Launch:
    """The launch with an ordinary array in place of each temporary that is kept whole."""
    found = _temporaries(launch, frozenset(launch.given_leaves))
    return _with_arrays(launch, {leaf: e.values for leaf, e in found if e.values is not None})


def _with_only(launch: Launch, result: HostArray) -> Launch:
    """The launch with a temporary in place of each real array that it writes, but for one."""
    return _with_arrays(launch, {
        leaf: stand_in_for(each.shape, each.dtype, [TemporarySource(each.shape, each.dtype)])
        for leaf, each in _arrays(launch, launch.specialisation.writes).items()
        if each is not result and not isinstance(source_of(each), TemporarySource)
    })  # fmt: skip


def _with_arrays(launch: Launch, arrays: dict[int, Any]) -> Launch:
    if not arrays:
        return launch
    changed = launch.narrowed(launch.box, launch.arguments.arrays | arrays)
    changed.snapshots = launch.snapshots
    return changed


def _check_deferrable(launch: Launch, made: dict[int, TemporarySource]) -> None:
    """A deferred launch may do a work-item many times, so it must not see its own results."""
    names, specialisation = launch.arguments.names, launch.specialisation
    inputs = _arrays(launch, specialisation.reads)
    for leaf, array in _arrays(launch, specialisation.writes).items():
        readers = {other for other, each in inputs.items() if may_overlap(each, array)}
        if readers & launch.snapshots or (readers and leaf not in made):
            raise Error(
                f"`{launch.name}` writes a temporary, so it runs whenever that is needed. But "
                f"it also overwrites its own input `{names[leaf]}`. Write to another array."
            )
    if launch.arguments.lists:
        raise Error(f"`{launch.name}` writes a temporary, and so it cannot append to a list too.")
    accumulators = find_accumulators(launch.variant.function.body)
    for leaf in made:
        if specialisation.kernel_ir.buffers[leaf] not in accumulators:
            writes.check_independent(launch, leaf, set(range(len(launch.shape))))
