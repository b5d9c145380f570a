"""The functions by which the work-items of a group share memory and work together."""

from typing import Any, overload

from numpy.typing import DTypeLike

from hetero.language.ids import only_in_kernels


@overload
def local_id() -> Any: ...
@overload
def local_id(axis: int) -> int: ...
def local_id(axis: int | None = None) -> Any:
    """Return this work-item's index in its group, as an int or a tuple like `global_id`."""
    raise only_in_kernels("local_id")


@overload
def group_id() -> Any: ...
@overload
def group_id(axis: int) -> int: ...
def group_id(axis: int | None = None) -> Any:
    """Return the index of this work-item's group, as an int or a tuple like `global_id`."""
    raise only_in_kernels("group_id")


@overload
def group_size() -> Any: ...
@overload
def group_size(axis: int) -> int: ...
def group_size(axis: int | None = None) -> Any:
    """Return the shape of a group, as an int or a tuple like `global_id`. It is a constant."""
    raise only_in_kernels("group_size")


@overload
def group_count() -> Any: ...
@overload
def group_count(axis: int) -> int: ...
def group_count(axis: int | None = None) -> Any:
    """Return how many groups the launch has, as an int or a tuple like `global_id`."""
    raise only_in_kernels("group_count")


def local_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """Make an array that the group shares. Its shape is compiled in. It starts undefined."""
    raise only_in_kernels("local_array")


def private_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """Make an array for this work-item alone. Its shape is compiled in. It starts undefined."""
    raise only_in_kernels("private_array")


def barrier() -> None:
    """Wait for the whole group. Afterwards each work-item sees what the others have written."""
    raise only_in_kernels("barrier")


def group_sum(x: Any) -> Any:
    """Return the sum of `x` over the group, in `np.sum`'s type. The whole group must call it."""
    raise only_in_kernels("group_sum")


def group_min(x: Any) -> Any:
    """Return the least `x` in the group, or NaN if any is NaN. The whole group must call it."""
    raise only_in_kernels("group_min")


def group_max(x: Any) -> Any:
    """Return the greatest `x` in the group, or NaN if any is NaN. The whole group must call it."""
    raise only_in_kernels("group_max")


def group_scan(x: Any) -> Any:
    """Return the sum of `x` over this work-item and the earlier ones in its group.

    The whole group must call it.
    """
    raise only_in_kernels("group_scan")
