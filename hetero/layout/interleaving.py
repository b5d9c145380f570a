"""`interleave` and `deinterleave`."""

from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, NamedTuple

from hetero.arrays.array import Array
from hetero.layout import kernels, operands
from hetero.layout.kernels import MOST_FIELDS
from hetero.layout.operands import Operand, movable
from hetero.rounding import divided_up, rounded_up
from hetero.runtime import registry
from hetero.runtime.device.devices import Device
from hetero.runtime.launcher import Launcher
from hetero.runtime.memory.storage import Region, allocator, region_of
from hetero.runtime.support import display

_MOST_PLANS = 256
_MOST_IN_A_RECORD = 2**22  # fields, since even an empty one costs time and memory in Python


class _Plan(NamedTuple):
    """What is needed to repeat an `interleave` on device arrays of the same shapes and types."""

    forms: Sequence[object]  # kept alive, since the plan's key holds their ids
    allocate: Callable[[], Region]
    launcher: Launcher
    zeros: tuple[int, ...]


# For small arrays, checking the arguments would take several times as long as the work.
_plans: dict[tuple[object, ...], _Plan] = {}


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
    key = _key(fields, width) if count is block is out is None else None
    if key and (plan := _plans.get(key)):
        result: Operand = Array(plan.allocate())
        plan.launcher(result, tuple(fields), plan.zeros)
        return result
    columns = _columns(fields, None if count is None else operands.whole_number(count, "count"))
    width = _width(width, columns)
    length, padded = len(columns[0]), rounded_up(len(columns), width)
    shape: tuple[int, ...] = (length, padded)
    if block is not None:
        block = operands.whole_number(block, "block")
        shape = (divided_up(length, block), padded, block)
    result = operands.result_for(out, shape, columns)
    _check_count(padded)
    if result.dtype.names:
        for to, *numbers in zip(*map(operands.numbers_of, (result, *columns)), strict=True):
            interleave(numbers, width=width, block=block, out=to)
        return result if out is None else out
    device = operands.device_of([result, *columns])
    launcher, zeros = _to_records(result, columns, device)
    if key and device and padded <= MOST_FIELDS and movable(result)[0] is result:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        forms = [region_of(field).form for field in fields]
        _plans[key] = _Plan(forms, allocator(device, shape, result.dtype), launcher, zeros)
    return result if out is None else out


def _to_records(
    out: Operand, columns: list[Operand], device: Device | None
) -> tuple[Launcher, tuple[int, ...]]:
    """Interleave `columns` into `out`. Return the last launcher and its zeros for padding."""
    length, width = out.shape[:2]
    if width > MOST_FIELDS:  # one launch must not overwrite what the next reads
        columns = [each.copy() if operands.overlap(each, out) else each for each in columns]
    for start in range(0, width, MOST_FIELDS):
        part = out[:, start : start + MOST_FIELDS] if width > MOST_FIELDS else out
        to, *group = movable(part, *columns[start : start + MOST_FIELDS])
        zeros = (0,) * (part.shape[1] - len(group))
        if out.ndim == 3:
            launcher = kernels.to_blocks[length, out.shape[2]]
        else:
            launcher = kernels.launcher_for(
                device, length, part.shape[1], part.dtype.itemsize, to_records=True
            )
        launcher(to, tuple(group), zeros)
    return launcher, zeros


def _key(fields: Any, width: object) -> tuple[object, ...] | None:
    if type(fields) not in (list, tuple) or type(width) not in (int, str):
        return None
    key = [width]
    try:
        for field in fields:
            key.append(id(region_of(field).form))
    except AttributeError:  # not all are device arrays
        return None
    return tuple(key)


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
    _check_count(shape[0])
    if result.dtype.names:
        for to, numbers in zip(*map(operands.numbers_of, (result, source)), strict=True):
            deinterleave(numbers, count=shape[0], length=shape[1], out=to)
    elif source.ndim == 3:
        blocks = divided_up(shape[1], max(source.shape[2], 1))
        kernels.from_blocks[blocks, shape[0], source.shape[2]](*movable(result, source))
    else:
        _from_records(result, source[: shape[1], : shape[0]] if shape != held else source)
    return result if out is None else out


def _from_records(out: Operand, records: Operand) -> None:
    (length, width), device = records.shape, operands.device_of([out, records])
    if width > MOST_FIELDS and operands.overlap(out, records):
        records = records.copy()  # or one launch would overwrite what the next reads
    for start in range(0, width, MOST_FIELDS):
        to, part = out, records
        if width > MOST_FIELDS:
            to, part = out[start : start + MOST_FIELDS], records[:, start : start + MOST_FIELDS]
        launcher = kernels.launcher_for(
            device, length, len(to), out.dtype.itemsize, to_records=False
        )
        launcher(*movable(to, part))


def _columns(fields: Any, count: int | None) -> list[Operand]:
    if isinstance(fields, Sequence):
        columns = [
            operands.operand(field, f"field {number}") for number, field in enumerate(fields)
        ]
    elif isinstance(fields, Iterator | Mapping | ValuesView):
        raise TypeError(f"fields is {display.kind_of(fields)}. Pass a list of its arrays.")
    else:
        whole = operands.operand(fields, "fields")
        if whole.ndim == 1:
            whole = whole.reshape(count or 0, operands.split_evenly(whole, "fields", count))
        if whole.ndim != 2:
            raise ValueError(f"fields has shape {whole.shape}, not (k, n) or a flat one.")
        _check_count(len(whole))
        columns = list(whole)
    if not columns:
        raise ValueError("fields is empty: there is nothing to interleave.")
    if count not in (None, len(columns)):
        raise ValueError(f"count is {count}, but there are {len(columns)} fields.")
    operands.check_alike(columns)
    return columns


def _check_count(fields: int) -> None:
    if fields > _MOST_IN_A_RECORD:
        raise ValueError(
            f"a record may have {_MOST_IN_A_RECORD:,} fields with its padding, not {fields:,}. "
            "If the two axes are the wrong way round, pass the array's .T."
        )


def _width(width: int | str, columns: list[Operand]) -> int:
    if not isinstance(width, str):
        return operands.whole_number(width, "width")
    if width != "preferred":
        raise ValueError(f'width must be an int or "preferred", not {width!r}.')
    return registry.device_or_default(operands.device_of(columns)).preferred_width(columns[0].dtype)
