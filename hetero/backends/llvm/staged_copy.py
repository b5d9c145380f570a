"""Copies pageable memory through a pinned buffer, all in one call of compiled code.

Threads that did this from Python would spend longer on handing the GIL round than on copying.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence

from hetero.backends.interface import Bytes, Copy, Playback, Rows
from hetero.backends.llvm.calls import Call, Script, address_of
from hetero.rounding import rounded_up

_ALIGNMENT = 64


def staged_copy(
    moves: Sequence[Rows],
    buffer: Bytes,
    to_host: bool,
    as_call: Callable[[Copy], Call],
    drain: Call,
) -> int:
    """Returns the driver's status, when all that is on the queue has ended."""
    before: list[Call] = []
    after: list[Call] = []  # once the buffer has been on the link
    start, used = buffer.ctypes.data, 0
    for memory, offset, rows in (piece for each in moves for piece in _pieces(each, len(buffer))):
        if used + rows.size > len(buffer):
            before, after, used = [*before, drain, *after], [], 0
        (height, width), pitch = rows.shape, rows.strides[0]
        places, steps = (start + used, rows.ctypes.data), (width, pitch)
        order = -1 if to_host else 1
        gather = Call(
            address_of(ctypes.memmove),
            (*places[::order], width),
            None,
            False,
            height,
            steps[::order],
        )
        if to_host:
            before.append(as_call(Copy(buffer, used, memory, offset, rows.size)))
            after.append(gather)
        else:
            before += [gather, as_call(Copy(memory, offset, buffer, used, rows.size))]
        used += rounded_up(rows.size, _ALIGNMENT)
    return Script([*before, drain, *after]).repeat(1, Playback())


def _pieces(move: Rows, most: int) -> Iterator[Rows]:
    memory, offset, rows = move
    height, width = rows.shape
    tall, wide = max(most // width, 1), min(width, most)
    for top in range(0, height, tall):
        for left in range(0, width, wide):
            yield Rows(
                memory, offset + top * width + left, rows[top : top + tall, left : left + wide]
            )
