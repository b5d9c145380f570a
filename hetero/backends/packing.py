"""Packs a program's inputs into one block of bytes, laid out like a C struct."""

import struct
from collections.abc import Callable, Iterable
from ctypes import c_float
from typing import Any

from hetero.compiler.ir import nodes as ir


def block_of(inputs: Iterable[ir.Input | ir.Buffer], *, padded: bool = False) -> struct.Struct:
    """Return the layout of the block.

    With `padded`, it ends with the padding that C adds to a struct, and is never empty.
    """
    codes = ["P" if isinstance(each, ir.Buffer) else each.type.dtype.char for each in inputs]
    if padded:
        codes.append(f"0{max(codes, key=struct.calcsize)}" if codes else "x")
    return struct.Struct("".join(codes))


def packer_of(block: struct.Struct) -> Callable[..., bytes]:
    """Its `pack`, but a float too large for a float32 is infinity. Python 3.15 would refuse it."""
    codes = block.format.partition("0")[0].rstrip("x")

    def pack(*values: Any) -> bytes:
        try:
            return block.pack(*values)
        except OverflowError:
            pairs = zip(codes, values, strict=True)
            return block.pack(*(c_float(e).value if code == "f" else e for code, e in pairs))

    return pack if "f" in codes else block.pack
