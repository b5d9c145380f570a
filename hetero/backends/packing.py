"""Packs a program's inputs into one block of bytes, laid out like a C struct."""

import struct
from collections.abc import Iterable

from hetero.compiler.ir import nodes as ir


def block_of(inputs: Iterable[ir.Input | ir.Buffer], *, padded: bool = False) -> struct.Struct:
    """Return the layout of the block.

    With `padded`, it ends with the padding that C adds to a struct, and is never empty.
    """
    codes = ["P" if isinstance(each, ir.Buffer) else each.type.dtype.char for each in inputs]
    if padded:
        codes.append(f"0{max(codes, key=struct.calcsize)}" if codes else "x")
    return struct.Struct("".join(codes))
