"""A pipeline: a launch, and the deferred launches that write the temporaries that it reads.

The last launch is cut into tiles. For each tile, the earlier ones do just the work-items whose
results it needs, so halos add up from the end to the start.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hetero.runtime.launch.launch import Box, Launch
from hetero.runtime.memory.storage import HostArray, address_of
from hetero.spreading.arrays.sources import source_of
from hetero.spreading.arrays.temporary import TemporarySource
from hetero.spreading.tiling import areas
from hetero.spreading.tiling.areas import Area
from hetero.spreading.tiling.footprints import Footprint, Footprints, finder_for
from hetero.spreading.workers.interface import PipelineStage

_MOST_BOXES = 2**14


class TileCourse(NamedTuple):
    """What one tile takes. A temporary whose footprint is not overwritten starts as zeros."""

    footprints: Footprints  # by slot
    boxes: tuple[list[Box], ...]  # for each launch but the last


class LaunchPipeline:
    """Each array has a number, its *slot*, which is the same in all the launches that use it."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.launch = launches[-1]
        self.arrays: list[Any] = []  # by slot, like `names` and `sources`
        self.names: list[str] = []
        self.sources: list[Any] = []  # None for an ordinary array
        self.scratch: set[int] = set()  # the slots that exist only on the device
        self._slots: dict[object, int] = {}
        self.stages = [self._stage(each, is_last=each is self.launch) for each in launches]
        self._finders = [finder_for(each) for each in launches]
        self.finder, slots = self._finders[-1], self.stages[-1].slots
        written = (leaf for leaf in slots if leaf in self.launch.specialisation.writes)
        self.results = {slots[leaf]: leaf for leaf in written if slots[leaf] not in self.scratch}
        self.snapshots = {slots[leaf] for leaf in self.launch.snapshots if leaf in slots}
        self._courses: dict[Box, TileCourse] = {}

    @property
    def key(self) -> object:
        """It is equal for pipelines that have the same arrays, and touch the same parts."""
        return (*self._finders, *self._slots, *(tuple(e.slots.values()) for e in self.stages))

    def _stage(self, launch: Launch, *, is_last: bool) -> PipelineStage:
        slots = {}
        for leaf in launch.given_leaves:
            array: Any = launch.arguments.arrays[leaf]
            is_written, source = leaf in launch.specialisation.writes, source_of(array)
            key: object = source or _identity(array)
            is_scratch = isinstance(source, TemporarySource)
            if is_written and not (is_last or is_scratch):  # it was written when it was launched
                key, source, is_scratch = (launch, leaf), None, True
            elif leaf in launch.snapshots or (is_written and not source):
                key = key, leaf
            slots[leaf] = slot = self._slots.setdefault(key, len(self._slots))
            if slot == len(self.arrays):
                self.arrays.append(array)
                self.sources.append(source)
                self.names.append(f"`{launch.arguments.names[leaf]}`")
                self.scratch.update([slot] * is_scratch)
        return PipelineStage(launch, slots)

    def replace(self, slot: int, array: HostArray) -> None:
        """Let the last launch read a copy of one of its arrays."""
        self.arrays[slot], self.sources[slot] = array, source_of(array)
        launch, slots = self.stages[-1]
        arrays = launch.arguments.arrays | {leaf: self.arrays[each] for leaf, each in slots.items()}
        self.stages[-1] = PipelineStage(launch.narrowed(launch.box, arrays), slots)

    def of(self, box: Box) -> Footprints:
        return self.course(box).footprints

    def course(self, box: Box) -> TileCourse:
        if (course := self._courses.get(box)) is None:
            if len(self._courses) >= _MOST_BOXES:
                self._courses.clear()
            course = self._courses[box] = self._find(box)
        return course

    def _find(self, box: Box) -> TileCourse:
        touched: dict[int, Footprint] = {}
        needs: dict[int, Area] = {}  # what the later launches read of each temporary
        every: list[list[Box]] = []
        for (launch, slots), finder in zip(self.stages[::-1], self._finders[::-1], strict=True):
            specialisation = launch.specialisation
            wanted = {
                leaf: needs[slot]
                for leaf, slot in (slots.items() if needs else ())
                if slot in needs and leaf in specialisation.writes
            }
            every.append(finder.writers(wanted) if every else [box])
            found = [finder.of(each) for each in every[-1]]
            for leaf, area in wanted.items():
                filled = [each[leaf].window for each in found if each[leaf].is_overwritten]
                blocks = (window for window, _ in areas.blocks_of(area))
                if all(any(areas.encloses(one, each) for one in filled) for each in blocks):
                    del needs[slots[leaf]]
            for leaf, footprint in (pair for each in found for pair in each.items()):
                if (slot := slots[leaf]) in self.scratch and leaf in specialisation.reads:
                    needs[slot] = areas.union(needs.get(slot), footprint.area)
                if slot in touched:
                    footprint = Footprint(areas.union(touched[slot].area, footprint.area), False)
                touched[slot] = footprint
        for slot in self.scratch & touched.keys():
            touched[slot] = Footprint(touched[slot].area, slot not in needs)
        for slot in range(len(self.arrays)) if len(touched) < len(self.arrays) else ():
            touched.setdefault(slot, Footprint(((),) * self.arrays[slot].ndim, False))
        return TileCourse(touched, tuple(every[:0:-1]))


def _identity(array: HostArray) -> object:
    return address_of(array), array.dtype, array.shape, array.strides
