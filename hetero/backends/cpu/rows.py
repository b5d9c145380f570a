"""Moves a short row for each SIMD lane between memory and one vector for each column.

LLVM finds poor shuffles for that by itself. These stay within the 16 bytes of a row.
"""

from typing import Any

from hetero.backends.llvm.lowering import Value, end_to_end, shuffle


def load_columns(builder: Any, addresses: list[Value], width: int) -> Value:
    """The columns, end to end."""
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
    """Together they are squares side by side. Riffling a square's halves turns it in the end."""
    width, lanes = len(vectors), vectors[0].type.count
    half = width // 2
    lower = [lane - lane % width + lane % width // 2 + lane % 2 * lanes for lane in range(lanes)]
    upper = [place + half for place in lower]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(builder, *pair, places) for pair in pairs for places in (lower, upper)]
    return vectors
