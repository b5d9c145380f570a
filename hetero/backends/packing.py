"""A program's inputs as one block of bytes, laid out like a C struct."""

import struct
from collections.abc import Iterable

from hetero.compiler.ir import nodes as ir


def block_of(inputs: Iterable[ir.Input | ir.Buffer], *, padded: bool = False) -> struct.Struct:
    """`padded` adds the padding that C puts after the last member, and a byte if there is none."""
    codes = ["P" if isinstance(each, ir.Buffer) else each.type.dtype.char for each in inputs]
    if padded:
        codes.append(f"0{max(codes, key=struct.calcsize)}" if codes else "x")
    return struct.Struct("".join(codes))
