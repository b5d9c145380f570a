"""Finds out which stages of a graph are stencil launches. A copy counts as one too."""

import inspect

from hetero.compiler.stencils.bodies import NotBlockedError
from hetero.compiler.stencils.offsets import Stencil
from hetero.graphs.fusing import FusionGroup
from hetero.graphs.stages import Stage, launches_in
from hetero.graphs.stencils.sweeps import StencilLaunch
from hetero.graphs.stencils.thin_launches import split_by_store
from hetero.primitives.copying import copy_elements
from hetero.primitives.geometry import argument
from hetero.runtime.arguments.flattening import Arguments
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.interceptors import Transfer
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import Region, Storage

_MOST_AXES = 3
_MOST_ANALYSES = 48  # each takes some hundredths of a second
_THINNEST_WIDE = 8  # a launch is thin if the widest one has this many times as many work-items
_COPY = Definition(inspect.unwrap(copy_elements), None, "standard", checked=True)


class StageAnalysis:
    def __init__(self, stages: list[Stage], fewest_cells: int) -> None:
        launches = launches_in(stages)
        self._widest = max((each.count for each in launches), default=0)
        self._is_worthwhile = self._widest >= fewest_cells
        arrays = (array for each in launches for array in each.arguments.arrays.values())
        self._arrays = [each for each in arrays if isinstance(each, Region) and each.shape]
        self._stencils: dict[object, Stencil] = {}

    def of(self, work: object) -> list[StencilLaunch] | str | None:
        """A stage's launches, or why they are no stencils. None needs no explanation."""
        if self._is_worthwhile and isinstance(work, Transfer) and (copy := self._as_launch(work)):
            return self._analysed([copy], "a copy")
        if not (self._is_worthwhile and isinstance(work, FusionGroup)):
            return None
        name = " + ".join(dict.fromkeys(each.name for each in work.launches))
        is_thin = self._is_thin(work.launches[0])
        return self._analysed(work.launches if is_thin else [work.launch()], name)

    def _is_thin(self, launch: Launch) -> bool:
        return launch.count * _THINNEST_WIDE <= self._widest

    def _analysed(self, launches: list[Launch], name: str) -> list[StencilLaunch] | str | None:
        is_thin = self._is_thin(launches[0])
        try:
            found = [self._stencil(each, name) for each in launches]
            if is_thin:
                found = [
                    self._stencil(part, name) for each in found for part in split_by_store(each)
                ]
        except NotBlockedError as error:
            has_steps = any(each.has_neighbours for each in self._stencils.values())
            return f"`{name}` {error}" if has_steps or not is_thin else None
        return found or None

    def _stencil(self, launch: Launch, name: str) -> StencilLaunch:
        if len(launch.shape) > _MOST_AXES:
            raise NotBlockedError(f"has more than {_MOST_AXES} axes")
        if launch.snapshots:
            raise NotBlockedError("reads a copy of an array that overlaps one that it writes")
        # Floats cannot change which elements a work-item touches, as far as the analysis knows.
        key = (launch.variant, *(each for each in launch.sizes.items() if isinstance(each[1], int)))
        if key not in self._stencils:
            if len(self._stencils) == _MOST_ANALYSES:
                raise NotBlockedError("is one of too many different launches")
            self._stencils[key] = Stencil(launch.variant, launch.sizes)
        return StencilLaunch(launch, name, self._stencils[key], self._is_thin(launch))

    def _as_launch(self, transfer: Transfer) -> Launch | None:
        """A copy as a launch, with the shape of a kernel's array if it copies all of one."""
        to, to_offset, source, offset, nbytes = transfer
        if not (isinstance(to, Storage) and isinstance(source, Storage)):
            return None
        ends = ((to, to_offset), (source, offset))
        near = [each for each in self._arrays if each.storage in (to, source)]
        whole = (
            e for e in near if (e.storage, e.offset) in ends and e.nbytes == nbytes and e.is_dense
        )
        if like := next(whole, None):
            dtype, shape, strides = like.dtype, like.shape, like.strides
        elif near and not any(
            each % near[0].dtype.itemsize for each in (to_offset, offset, nbytes)
        ):
            dtype = near[0].dtype
            shape, strides = (nbytes // dtype.itemsize,), (dtype.itemsize,)
        else:
            return None
        arrays = [
            argument(Region(storage, dtype, shape, strides, start)) for storage, start in ends
        ]
        return Launch(_COPY, shape, Arguments(("to", "source"), arrays), is_checked=True)
