"""Sizes, times and tables for people to read."""

from collections.abc import Mapping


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
