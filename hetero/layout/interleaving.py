"""`interleave` and `deinterleave`."""

from typing import Any

from hetero.arrays.array import Array
from hetero.language.ids import global_id
from hetero.layout import operands
from hetero.layout.operands import Operand, as_bits
from hetero.runtime import registry
from hetero.runtime.kernel import kernel

# An OpenCL device need only take 1024 bytes of arguments.
_MOST_FIELDS = 16


@kernel
def _to_records(out: Any, fields: Any, padding: int) -> None:
    i = global_id()
    for k, field in enumerate(fields):
        out[i, k] = field[i]
    for k in range(len(fields), len(fields) + padding):
        out[i, k] = 0


@kernel
def _to_blocks(out: Any, fields: Any, padding: int) -> None:
    block, place = global_id()
    i = block * out.shape[2] + place
    for k, field in enumerate(fields):
        out[block, k, place] = field[i] if i < len(field) else field.dtype.type(0)
    for k in range(len(fields), len(fields) + padding):
        out[block, k, place] = 0


@kernel
def _from_records(out: Any, records: Any) -> None:
    k, i = global_id()
    out[k, i] = records[i, k]


@kernel
def _from_blocks(out: Any, records: Any) -> None:
    k, i = global_id()
    block, place = divmod(i, records.shape[2])
    out[k, i] = records[block, k, place]


def interleave(
    fields: Any,
    *,
    count: int | None = None,
    width: int | str = 1,
    block: int | None = None,
    out: Any = None,
) -> Any:
    """Turn k fields of n elements into records: an `(n, k)` array, `A0 B0 C0 A1 B1 C1 ...`.

    `fields` is a sequence of 1-D arrays, one `(k, n)` array, or one flat buffer with `count=k`.
    `width` pads each record with zeros to a multiple of it; "preferred" asks the device.
    `block=b` gives `(ceil(n / b), k, b)` instead, padded with zeros.
    The result is on the fields' device, or is a NumPy array if they are.
    """
    columns = _columns(fields, None if count is None else operands.whole_number(count, "count"))
    width = _width(width, columns)
    length, padded = len(columns[0]), -(-len(columns) // width) * width
    shape: tuple[int, ...] = (length, padded)
    if block is not None:
        block = operands.whole_number(block, "block")
        shape = (-(-length // block), padded, block)
    result = operands.result_for(out, shape, columns)
    if len(columns) > _MOST_FIELDS:  # one launch must not overwrite what the next reads
        columns = [each.copy() if operands.overlap(each, result) else each for each in columns]
    launch = _to_records[length] if block is None else _to_blocks[shape[0], block]
    for start in range(0, len(columns), _MOST_FIELDS):
        group = tuple(map(as_bits, columns[start : start + _MOST_FIELDS]))
        padding = padded - len(columns) if start + len(group) == len(columns) else 0
        launch(as_bits(result[:, start : start + len(group) + padding]), group, padding)
    return result if out is None else out


def deinterleave(
    records: Any, *, count: int | None = None, length: int | None = None, out: Any = None
) -> Any:
    """The inverse of `interleave`: a `(k, n)` array, so `a, b, c = deinterleave(records)` works.

    `count` keeps the first fields only, or splits a flat buffer. `length` keeps the first records.
    """
    source = operands.operand(records, "records")
    count = None if count is None else operands.whole_number(count, "count")
    if source.ndim == 1:
        source = source.reshape(operands.split_evenly(source, "records", count), count or 0)
    if source.ndim not in (2, 3):
        raise ValueError(
            f"records has shape {source.shape}, not (n, k), (blocks, k, b) or a flat one."
        )
    held = (source.shape[1], source.shape[0] * (source.shape[2] if source.ndim == 3 else 1))
    shape = (
        count or held[0],
        held[1] if length is None else operands.whole_number(length, "length", least=0),
    )
    for name, wanted, there in zip(("count", "length"), shape, held, strict=True):
        if wanted > there:
            raise ValueError(
                f"{name} is {wanted}, but records of shape {source.shape} has only {there}."
            )
    result = operands.result_for(out, shape, [source])
    (_from_records if source.ndim == 2 else _from_blocks)[shape](as_bits(result), as_bits(source))
    return result if out is None else out


def _columns(fields: Any, count: int | None) -> list[Operand]:
    if isinstance(fields, list | tuple):
        columns = [
            operands.operand(field, f"field {number}") for number, field in enumerate(fields)
        ]
    else:
        whole = operands.operand(fields, "fields")
        if whole.ndim == 1:
            whole = whole.reshape(count or 0, operands.split_evenly(whole, "fields", count))
        if whole.ndim != 2:
            raise ValueError(f"fields has shape {whole.shape}, not (k, n) or a flat one.")
        columns = list(whole)
    if not columns:
        raise ValueError("fields is empty: there is nothing to interleave.")
    if count not in (None, len(columns)):
        raise ValueError(f"count is {count}, but there are {len(columns)} fields.")
    operands.check_alike(columns)
    return columns


def _width(width: int | str, columns: list[Operand]) -> int:
    if not isinstance(width, str):
        return operands.whole_number(width, "width")
    if width != "preferred":
        raise ValueError(f'width must be an int or "preferred", not {width!r}.')
    holder = next((each.device for each in columns if isinstance(each, Array)), None)
    return registry.device_or_default(holder).preferred_width(columns[0].dtype)
