"""What is compiled in about the way an array lies in memory."""

from collections.abc import Mapping
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir

WIDEST_VECTOR = 16  # bytes that a GPU loads at once
LONGEST_POINT = 4  # elements in a short row, such as x, y and z


class StrideSpecialisation(NamedTuple):
    strides: tuple[int | None, ...] = ()  # for each axis; None for one that the launcher passes
    # The array's address is a multiple of this many bytes, and so is each stride that the launcher
    # passes. It is 0 on devices to which alignment does not matter.
    alignment: int = 0
    # Along these axes, memory leaves out a stretch of indices that the launch never touches.
    holes: tuple[int, ...] = ()


def hole_keys(data_key: str, axis: int) -> tuple[str, str]:
    """The keys of the inputs that give the index after a hole, and the hole's length."""
    return f"after_hole_{data_key}_{axis}", f"hole_{data_key}_{axis}"


StrideSpecialisations = Mapping[ir.Buffer, StrideSpecialisation]
