"""The functions by which the work-items of a group share memory and work together."""

from typing import Any, overload

from numpy.typing import DTypeLike

from hetero.language.ids import ask_work_item


@overload
def local_id() -> Any: ...
@overload
def local_id(axis: int) -> int: ...
def local_id(axis: int | None = None) -> Any:
    """Return this work-item's index in its group, as an int or a tuple like `global_id`."""
    return ask_work_item("local_id", axis)


@overload
def group_id() -> Any: ...
@overload
def group_id(axis: int) -> int: ...
def group_id(axis: int | None = None) -> Any:
    """Return the index of this work-item's group, as an int or a tuple like `global_id`."""
    return ask_work_item("group_id", axis)


@overload
def group_size() -> Any: ...
@overload
def group_size(axis: int) -> int: ...
def group_size(axis: int | None = None) -> Any:
    """Return the shape of a group, as an int or a tuple like `global_id`. It is a constant."""
    return ask_work_item("group_size", axis)


@overload
def group_count() -> Any: ...
@overload
def group_count(axis: int) -> int: ...
def group_count(axis: int | None = None) -> Any:
    """Return how many groups the launch has, as an int or a tuple like `global_id`."""
    return ask_work_item("group_count", axis)


def local_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """Make an array that the group shares. Its shape is compiled in. It starts undefined."""
    return ask_work_item("local_array", shape, dtype)


def private_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """Make an array for this work-item alone. Its shape is compiled in. It starts undefined."""
    return ask_work_item("private_array", shape, dtype)


def barrier() -> None:
    """Wait for the whole group. Afterwards each work-item sees what the others have written."""
    ask_work_item("barrier")


def group_sum(x: Any) -> Any:
    """Return the sum of `x` over the group, in `np.sum`'s type. The whole group must call it."""
    return ask_work_item("group_sum", x)


def group_min(x: Any) -> Any:
    """Return the least `x` in the group, or NaN if any is NaN. The whole group must call it."""
    return ask_work_item("group_min", x)


def group_max(x: Any) -> Any:
    """Return the greatest `x` in the group, or NaN if any is NaN. The whole group must call it."""
    return ask_work_item("group_max", x)


def group_scan(x: Any) -> Any:
    """Return the sum of `x` over this work-item and the earlier ones in its group.

    The whole group must call it.
    """
    return ask_work_item("group_scan", x)
