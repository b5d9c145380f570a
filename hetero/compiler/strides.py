"""What is compiled in about the way an array lies in memory."""

from collections.abc import Mapping
from typing import NamedTuple

from hetero.compiler.ir import nodes as ir

WIDEST_VECTOR = 16  # bytes that a GPU loads at once
LONGEST_POINT = 4  # elements in a short row, such as x, y and z


class StrideSpecialisation(NamedTuple):
    strides: tuple[int | None, ...] = ()  # for each axis; None for one that the launcher passes
    # A number of bytes that divides the array's address and every stride that is passed. It is 0
    # on devices to which alignment does not matter.
    alignment: int = 0


StrideSpecialisations = Mapping[ir.Buffer, StrideSpecialisation]
