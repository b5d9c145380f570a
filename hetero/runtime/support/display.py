"""Sizes, times, tables and timelines for people to read."""

from collections.abc import Mapping, Sequence
from typing import Any

Bars = Sequence[tuple[float, float]]  # the start and the length of each, in seconds
_MOST_OUTLINED = 500  # among more bars than this, outlines would hide the bars


def size(nbytes: float) -> str:
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes >= 2**power:
            return f"{nbytes / 2**power:.1f} {unit}"
    return f"{nbytes:.0f} bytes"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def kind_of(value: object) -> str:
    """The value's type for a message, such as "a list" or "an int"."""
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def table(title: str, rows: Mapping[str, object]) -> str:
    """An HTML table. The title and the cells are escaped, so they cannot add markup."""
    import html

    cell = '<{0} style="text-align: left; white-space: pre-wrap">{1}</{0}>'
    lines = [
        f"<tr>{cell.format('th', html.escape(name))}"
        f"{cell.format('td', html.escape(str(value)))}</tr>"
        for name, value in rows.items()
    ]
    return f"<table><caption>{html.escape(title)}</caption>{''.join(lines)}</table>"


def timeline(rows: Sequence[tuple[str, str, Bars]], axes: Any) -> Any:
    """Draw rows of bars, each with a label and a colour, and return the matplotlib axes."""
    if axes is None:
        try:
            from matplotlib import pyplot
        except ImportError:
            raise ImportError(
                'plot() needs matplotlib. Run `pip install ".[plot]"` in hetero\'s folder.'
            ) from None
        _, axes = pyplot.subplots(figsize=(9, 1 + 0.35 * len(rows)), layout="constrained")
    for number, (_, colour, bars) in enumerate(rows):
        axes.broken_barh(
            [(1e3 * start, 1e3 * length) for start, length in bars],
            (number - 0.4, 0.8),
            facecolor=colour,
            edgecolor="white",
            linewidth=0.3 * (len(bars) <= _MOST_OUTLINED),
            alpha=0.8,
        )
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows], parse_math=False)
    axes.set(xlabel="ms", ylim=(len(rows) - 0.4, -0.6))
    return axes
