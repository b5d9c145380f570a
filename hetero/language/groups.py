"""What the work-items of a group do together."""

from typing import Any, overload

from numpy.typing import DTypeLike

from hetero.language.ids import only_in_kernels


@overload
def local_id() -> Any: ...
@overload
def local_id(axis: int) -> int: ...
def local_id(axis: int | None = None) -> Any:
    """This work-item's index in its group. Like `global_id`, an int or a tuple."""
    raise only_in_kernels("local_id")


@overload
def group_id() -> Any: ...
@overload
def group_id(axis: int) -> int: ...
def group_id(axis: int | None = None) -> Any:
    """The index of this work-item's group. Like `global_id`, an int or a tuple."""
    raise only_in_kernels("group_id")


@overload
def group_size() -> Any: ...
@overload
def group_size(axis: int) -> int: ...
def group_size(axis: int | None = None) -> Any:
    """The kernel's `group`, as a constant. Like `global_id`, an int or a tuple."""
    raise only_in_kernels("group_size")


@overload
def group_count() -> Any: ...
@overload
def group_count(axis: int) -> int: ...
def group_count(axis: int | None = None) -> Any:
    """How many groups the launch has. Like `global_id`, an int or a tuple."""
    raise only_in_kernels("group_count")


def local_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """An array that the group shares. Its shape is constant, and it starts undefined."""
    raise only_in_kernels("local_array")


def private_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> Any:
    """An array of this work-item's own. Its shape is constant, and it starts undefined."""
    raise only_in_kernels("private_array")


def barrier() -> None:
    """Wait for the whole group. Afterwards each work-item sees what the others have written."""
    raise only_in_kernels("barrier")


def group_sum(x: Any) -> Any:
    """The sum of `x` over the group, with `np.sum`'s type. The whole group must call it."""
    raise only_in_kernels("group_sum")


def group_min(x: Any) -> Any:
    """The least `x` of the group, or NaN if there is one. The whole group must call it."""
    raise only_in_kernels("group_min")


def group_max(x: Any) -> Any:
    """The greatest `x` of the group, or NaN if there is one. The whole group must call it."""
    raise only_in_kernels("group_max")


def group_scan(x: Any) -> Any:
    """The sum of `x` over the group up to and with this work-item. The whole group must call it."""
    raise only_in_kernels("group_scan")
