"""Text that a kernel prints or raises. A device reports only numbers, and the host writes it out.

The user's words stay in the template, and never reach generated code.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.ir.types import type_of

MOST_RAISED_VALUES = 32  # words in the template of one failure
_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


class Slot(NamedTuple):
    """The place of one number. It takes one word, or two if it is complex."""

    dtype: np.dtype[Any]  # of the number in the words
    shown_as: type  # such as `float` or `np.float32`, which are written differently
    conversion: str = ""  # "s" or "r", as in f"{x!r}"
    spec: str = ""  # as in f"{x:spec}"

    def text(self, words: Iterator[int]) -> str:
        size = type_of(self.dtype).bits // 8
        parts = np.array([next(words) % 2**64 for _ in range(self.dtype.itemsize // size)], "u8")
        value = self.shown_as(parts.astype(f"u{size}").view(self.dtype)[0])
        return formatted(value, self.conversion, self.spec)


class Switch(NamedTuple):
    """One of several templates. A word says which, and the words of all of them follow."""

    options: tuple["Template", ...]

    def text(self, words: Iterator[int]) -> str:
        chosen = next(words)
        return [filled(each, words) for each in self.options][chosen]


Template = tuple[str | Slot | Switch, ...]


def filled(template: Template, words: Iterator[int]) -> str:
    return "".join(each if isinstance(each, str) else each.text(words) for each in template)


def formatted(value: Any, conversion: str, spec: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion else value, spec)
