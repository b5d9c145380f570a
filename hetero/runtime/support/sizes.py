"""Reads the sizes of memory that users write."""

import operator
import re
from typing import Any

_SIZE = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e\d+)?)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)


def memory_limit(memory: Any) -> int | None:
    """The bytes that a `memory` argument stands for. "1GB" is 10**9, and "1 GiB" is 2**30."""
    if memory is None:
        return None
    try:  # 2e9 is a natural way to write it
        number = _from_text(memory) if isinstance(memory, str) else memory
        nbytes = int(number) if isinstance(number, float) else operator.index(number)
    except (TypeError, ValueError, OverflowError):
        raise (UnreadableSizeError if isinstance(memory, str) else TypeError)(
            f'memory must be a number of bytes, or text such as "1GB" or "512 MiB", not {memory!r}.'
        ) from None
    if nbytes < 1:
        raise ValueError(f"memory must be at least 1 byte, not {memory!r}.")
    return nbytes


class UnreadableSizeError(ValueError, TypeError):
    """Text that is no size. Programs may catch it as either kind."""


def _from_text(text: str) -> float:
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError(text)
    number, prefix, is_binary = found.groups("")
    power = " kmgtp".index(prefix.lower())
    return float(round(float(number) * (1024 if is_binary else 1000) ** power))
