"""A progress bar that by default appears only on long runs, in a terminal or a notebook."""

import reprlib
import sys
import time
from collections.abc import Hashable
from typing import Any

_LONG_RUN = 2.0  # seconds


class Progress:
    """With `wanted=True` the bar appears at once, with False never, and with None by default."""

    def __init__(self, wanted: bool | None, title: str, total: int | None, unit: str) -> None:
        is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        delay = 0 if wanted else _LONG_RUN if wanted is None and is_watched else float("inf")
        self._due = time.perf_counter() + delay
        self._options = {"desc": title, "total": total, "unit": unit}
        self._bar: Any = None

    def show(self, done: int) -> None:
        if self._bar is None and time.perf_counter() >= self._due:
            self._bar = _bar_type()(initial=done, **self._options)
        if self._bar is not None:
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def check_progress(progress: object) -> None:
    if not isinstance(progress, Hashable) or progress not in (None, True, False):
        raise TypeError(f"progress must be True, False or None, not {reprlib.repr(progress)}.")


def _bar_type() -> Any:
    from tqdm import tqdm  # slow to import, and seldom needed

    return type("Bar", (tqdm,), {"monitor_interval": 0})  # tqdm's monitor thread never ends
