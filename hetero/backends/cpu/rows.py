"""Loads and stores a short row for each SIMD lane, and holds the rows as one vector per column.

This is a transposition, for which LLVM would choose slow shuffles. The shuffles here move values
only within 16 bytes, which is fast on every processor.
"""

from typing import Any

from hetero.backends.llvm.lowering import Value, end_to_end, shuffle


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
