"""Reports what the devices did inside a `ht.spread`, as text and as a plot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hetero.runtime.support import display

_COLOURS = {
    "read": "tab:purple",
    "upload": "tab:blue",
    "compute": "tab:orange",
    "download": "tab:green",
    "write": "tab:brown",
}


class Span(NamedTuple):
    """One phase of one tile. Times are seconds since the `with` began."""

    device: str
    tile: int
    phase: str
    start: float
    end: float
    nbytes: int


def summary(tiles: dict[str, int], timeline: Sequence[Span]) -> tuple[str, dict[str, str]]:
    """Return a title for the whole run, and a line of text for each device."""
    rows = {}
    for device, count in tiles.items():
        own = [each for each in timeline if each.device == device]
        read, up, down, written = (
            sum(each.nbytes for each in own if each.phase == phase)
            for phase in ("read", "upload", "download", "write")
        )
        computing = _covered(each for each in own if each.phase == "compute")
        rows[device] = (
            f"{count} tiles, computing for {display.duration(computing)}, "
            f"{display.size(up)} up and {display.size(down)} down"
        )
        if read or written:
            rows[device] += f", {display.size(read)} read and {display.size(written)} written"
    return f"{sum(tiles.values())} tiles in {display.duration(_covered(timeline))}", rows


def _covered(spans: Iterable[Span]) -> float:
    """Return the seconds during which at least one of the spans was under way."""
    total = reached = 0.0
    for span in sorted(spans, key=lambda each: each.start):
        total += max(span.end - max(span.start, reached), 0)
        reached = max(reached, span.end)
    return total


def plot(devices: Iterable[str], timeline: Sequence[Span], axes: Any) -> Any:
    """Draw a row of bars for each phase of each device, and return the matplotlib axes."""
    rows = [(device, phase) for device in devices for phase in _COLOURS]
    bars = defaultdict(list)
    for span in timeline:
        bars[span.device, span.phase].append((span.start, span.end - span.start))
    rows = [each for each in rows if each in bars]
    return display.timeline([(" ".join(e), _COLOURS[e[1]], bars[e]) for e in rows], axes)
