"""A profile as tables, as a plot and as a Chrome trace."""

import html
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from hetero.profiling.ledger import COMPILE, COPY, KERNEL, Ledger, Topic
from hetero.runtime.support import display

Table = Sequence[Sequence[str]]  # the first row has the headings

_COLOURS = {KERNEL: "tab:orange", COPY: "tab:blue", COMPILE: "tab:gray"}
_WORDY_COLUMNS = 2  # the name and the device; numbers follow


def as_text(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    parts = [title, *("\n".join(_lines(each)) for each in tables)]
    return "\n\n".join([*parts, *(f"Note: {each}" for each in notes)])


def _lines(table: Table) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(
            cell.ljust(width) if place < _WORDY_COLUMNS else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()


def as_html(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """All text is escaped, so a kernel's name cannot add markup."""
    parts = [f"<p><b>{html.escape(title)}</b></p>"]
    for headings, *rows in tables:
        body = "".join(_html_row("td", each) for each in rows)
        parts.append(f"<table>{_html_row('th', headings)}{body}</table>")
    parts += [f"<p><b>Note:</b> {html.escape(each)}</p>" for each in notes]
    return f"<div>{''.join(parts)}</div>"


def _html_row(tag: str, row: Sequence[str]) -> str:
    cells = (
        f'<{tag} style="text-align: {"left" if place < _WORDY_COLUMNS else "right"}">'
        f"{html.escape(cell)}</{tag}>"
        for place, cell in enumerate(row)
    )
    return f"<tr>{''.join(cells)}</tr>"


def plot(ledger: Ledger, origin: float, axes: Any) -> Any:
    """A row for each kernel and each kind of copy on each device, and one for all compiles."""
    bars = defaultdict(list)
    for track in list(ledger.tracks.values()):
        for topic, start, length in track.spans(origin):
            row = Topic(COMPILE, "compiling", "") if topic.category == COMPILE else topic
            bars[row].append((start, length))
    order = sorted(bars, key=lambda each: (each.device, bars[each][0]))
    rows = [(f"{e.device} {e.name}".strip(), _COLOURS[e.category], bars[e]) for e in order]
    return display.timeline(rows, axes)


def trace_events(ledger: Ledger, origin: float) -> Iterator[dict[str, Any]]:
    """Each device is a process, and each of its streams a thread. Times are in microseconds."""
    processes: dict[str, int] = {}
    for thread, track in enumerate(list(ledger.tracks.values()), 1):
        if track.device not in processes:
            processes[track.device] = len(processes) + 1
            name = {"name": track.device or "compiler"}
            yield {"name": "process_name", "ph": "M", "pid": len(processes), "args": name}
        place = {"ph": "X", "pid": processes[track.device], "tid": thread}
        for topic, start, length in track.spans(origin):
            name_of = f"compile {topic.name}" if topic.category == COMPILE else topic.name
            times = {"ts": round(1e6 * start, 3), "dur": round(1e6 * length, 3)}
            yield {"name": name_of, "cat": topic.category, **place, **times}
