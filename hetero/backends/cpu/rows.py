"""Loads and stores a short row for each SIMD lane, and holds the rows as one vector per column.

This is a transposition, for which LLVM would choose slow shuffles. The shuffles here move values
only within 16 bytes, or move whole pieces of 16 bytes. Both are fast on every processor.
"""

from collections.abc import Sequence
from typing import Any

from hetero.backends.llvm.lowering import Value, end_to_end, shuffle

_PIECE = 16  # bytes


def load_columns(builder: Any, addresses: list[Value], width: int) -> Value:
    """Load a row of `width` elements from each address, and return the columns end to end."""
    rows = [builder.load(each, align=1) for each in addresses]
    squares = [end_to_end(builder, rows[place::width]) for place in range(width)]
    return end_to_end(builder, _transposed(builder, squares))


def store_columns(builder: Any, addresses: list[Value], width: int, whole: Value) -> None:
    columns = [piece_of(builder, whole, place, len(addresses)) for place in range(width)]
    squares = _transposed(builder, columns)
    for lane, address in enumerate(addresses):
        builder.store(piece_of(builder, squares[lane % width], lane // width, width), address, 1)


def piece_of(builder: Any, whole: Value, place: int, length: int) -> Value:
    return shuffle(builder, whole, whole, range(place * length, (place + 1) * length))


def _transposed(builder: Any, vectors: list[Value]) -> list[Value]:
    """Transpose each square of a matrix. A square that is wider than a piece takes two steps."""
    element = vectors[0].type.element
    side = _PIECE * 8 // {"float": 32, "double": 64}.get(str(element), getattr(element, "width", 0))
    if len(vectors) <= side:
        return _interleaved(builder, vectors)
    bands = [
        _interleaved(builder, vectors[top : top + side]) for top in range(0, len(vectors), side)
    ]
    columns = [_pieces_transposed(builder, each, side) for each in zip(*bands, strict=True)]
    return [vector for each in zip(*columns, strict=True) for vector in each]


def _pieces_transposed(builder: Any, vectors: Sequence[Value], side: int) -> Sequence[Value]:
    """Transpose a square matrix whose elements are pieces of `side` lanes."""
    lanes = range(2 * vectors[0].type.count)
    halves = [[lane for lane in lanes if lane // side % 2 == half] for half in (0, 1)]
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [shuffle(builder, *pair, places) for places in halves for pair in pairs]
    return vectors


def _interleaved(builder: Any, vectors: list[Value]) -> list[Value]:
    """Transpose each square of a matrix whose rows are `vectors`.

    Four vectors of eight lanes are two 4 x 4 squares side by side. Interleaving the upper rows with
    the lower rows, log2(width) times, transposes every square.
    """
    width, lanes = len(vectors), vectors[0].type.count
    half = width // 2
    lower = [lane - lane % width + lane % width // 2 + lane % 2 * lanes for lane in range(lanes)]
    upper = [place + half for place in lower]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(builder, *pair, places) for pair in pairs for places in (lower, upper)]
    return vectors
