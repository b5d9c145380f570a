"""A program's inputs as one block of bytes, laid out like a C struct."""

import struct
from collections.abc import Iterable

from hetero.compiler.ir import nodes as ir


def block_of(inputs: Iterable[ir.Input | ir.Buffer], *, padded: bool = False) -> struct.Struct:
    """`padded` adds the padding that C puts after the last member."""
    codes = ["P" if isinstance(each, ir.Buffer) else each.type.dtype.char for each in inputs]
    tail = f"0{max(codes, key=struct.calcsize)}" if padded and codes else ""
    return struct.Struct("".join(codes) + tail)
