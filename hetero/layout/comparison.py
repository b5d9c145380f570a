"""`compare`: which layout of records a launch runs fastest on, by measuring."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hetero.arrays.array import Array
from hetero.arrays.creation import array
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import map_leaves
from hetero.runtime.arguments.foreign import is_foreign
from hetero.runtime.device.devices import Device
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.launcher import (
    Launcher,
    bound_values,
    flattened,
    launch_with_values,
    named_device,
)
from hetero.runtime.support import display
from hetero.runtime.support.packings import LAYOUTS

_WARM_UPS = 2  # to compile, and to make the launch's fast path
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 51
_SECONDS = 0.5


@dataclass(frozen=True, repr=False)
class Comparison:
    """The time of one launch on each layout, and what converting to it costs."""

    device: Device
    given: str  # the layout that the records came in
    seconds: dict[str, float]
    conversion_seconds: dict[str, float]

    @property
    def best(self) -> str:
        """The fastest layout."""
        return min(self.seconds, key=self.seconds.__getitem__)

    @property
    def break_even(self) -> int:
        """After how many launches converting to the best has paid for itself; 0 if not needed."""
        return self._break_even(self.best) or 0

    def _break_even(self, layout: str) -> int | None:
        gain = self.seconds[self.given] - self.seconds[layout]
        return math.ceil(self.conversion_seconds[layout] / gain) if gain > 0 else None

    def __repr__(self) -> str:
        rows = [f"  {layout + ':':7}{text}" for layout, text in self._rows().items()]
        return "\n".join([self._title(), *rows])

    def _repr_html_(self) -> str:
        return display.table(self._title(), self._rows())

    def _title(self) -> str:
        return f"On {self.device} ({self.device.model}), {self.best} is fastest"

    def _rows(self) -> dict[str, str]:
        rows = {}
        for layout, seconds in self.seconds.items():
            launches = self._break_even(layout)
            note = f"converting takes {display.duration(self.conversion_seconds[layout])}, and "
            note += f"pays from launch {launches}" if launches else "never pays"
            note = "as given" if layout == self.given else note
            rows[layout] = f"{display.duration(seconds)} a launch; {note}"
        return rows


def compare(launcher: Launcher, /, *arguments: Any, **keywords: Any) -> Comparison:
    """Time `launcher(*arguments)`, where `launcher` is `kernel[shape]`, on each layout of records.

    It runs on copies, so the arguments stay as they are. The device is that of the arrays, or the
    current one, or else the best GPU with float64, or the CPU.
    """
    if not isinstance(launcher, Launcher):
        raise TypeError(f"compare takes a kernel with its shape, kernel[shape], not {launcher!r}.")
    refuse_in_capture("layout.compare", "Compare first, and capture with the best layout.")
    values = bound_values(launcher, arguments, keywords)
    named = named_device(flattened(launcher, values))
    device = registry.device_or_default(named.device if named else None)
    originals: dict[int, Array] = {}
    _replaced(values, lambda each: originals.setdefault(id(each), array(each, device=device)))
    records = [each for each in originals.values() if each.layout]
    if not records:
        raise ValueError(
            "only records have a layout, and no argument holds any. Pass a structured array, such "
            "as np.zeros(n, [('x', 'f4'), ('y', 'f4')])."
        )
    trials = {layout: _Trial(launcher, values, originals, layout) for layout in LAYOUTS}
    with device:
        seconds = _in_turns({layout: trial.launch for layout, trial in trials.items()})
        conversions = _in_turns({layout: trial.convert for layout, trial in trials.items()})
    given = str(records[0].layout)
    return Comparison(device, given, seconds, conversions | {given: 0.0})


class _Trial:
    def __init__(
        self, launcher: Launcher, values: tuple[Any, ...], originals: dict[int, Array], layout: str
    ) -> None:
        copies = {
            key: each.with_layout(layout) if each.layout else each.copy()
            for key, each in originals.items()
        }
        self._pairs = list(zip(copies.values(), originals.values(), strict=True))
        self._run = partial(
            launch_with_values, launcher, _replaced(values, lambda each: copies[id(each)])
        )

    def launch(self) -> float:
        """Time one launch. The arrays are restored first, since the work may depend on them."""
        self._restore(self._pairs)
        return self._timed(self._run)

    def convert(self) -> float:
        return self._timed(partial(self._restore, [each for each in self._pairs if each[0].layout]))

    def _restore(self, pairs: list[tuple[Array, Array]]) -> None:
        for copy, original in pairs:
            copy[...] = original

    def _timed(self, work: Callable[[], None]) -> float:
        device = self._pairs[0][0].device
        device.synchronize()
        start = time.perf_counter()
        work()
        device.synchronize()
        return time.perf_counter() - start


def _in_turns(trials: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The median time of each trial. They take turns, so that noise affects all of them alike."""
    for trial in [*trials.values()] * _WARM_UPS:
        trial()
    rounds: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(rounds) < (_MOST_ROUNDS if time.perf_counter() < end else _FEWEST_ROUNDS):
        rounds.append([trial() for trial in trials.values()])
    return dict(zip(trials, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def _replaced(value: Any, change: Callable[[Any], Array]) -> Any:
    """Apply `change` to each array in `value`, also inside tuples."""
    return map_leaves(
        lambda each: (
            change(each) if isinstance(each, np.ndarray | Array) or is_foreign(each) else each
        ),
        value,
    )
