"""Atomics update one element in a single step, so that no other work-item's update is lost.

Each returns the element's old value. They take arrays of 32 and 64-bit integers, and all but the
bitwise ones take arrays of floats too.
"""

from typing import Any

from hetero.language.ids import ask_work_item


def atomic_add(a: Any, index: Any, value: Any) -> Any:
    """`a[index] += value`, atomically. Returns the old value."""
    return ask_work_item("atomic_add", a, index, value)


def atomic_min(a: Any, index: Any, value: Any) -> Any:
    """`a[index] = np.minimum(a[index], value)`, atomically. Returns the old value."""
    return ask_work_item("atomic_min", a, index, value)


def atomic_max(a: Any, index: Any, value: Any) -> Any:
    """`a[index] = np.maximum(a[index], value)`, atomically. Returns the old value."""
    return ask_work_item("atomic_max", a, index, value)


def atomic_and(a: Any, index: Any, value: Any) -> Any:
    """`a[index] &= value`, atomically. Returns the old value."""
    return ask_work_item("atomic_and", a, index, value)


def atomic_or(a: Any, index: Any, value: Any) -> Any:
    """`a[index] |= value`, atomically. Returns the old value."""
    return ask_work_item("atomic_or", a, index, value)


def atomic_xor(a: Any, index: Any, value: Any) -> Any:
    """`a[index] ^= value`, atomically. Returns the old value."""
    return ask_work_item("atomic_xor", a, index, value)


def atomic_exchange(a: Any, index: Any, value: Any) -> Any:
    """`a[index] = value`, atomically. Returns the old value."""
    return ask_work_item("atomic_exchange", a, index, value)


def atomic_compare_exchange(a: Any, index: Any, expected: Any, value: Any) -> Any:
    """Store `value` in `a[index]` if that equals `expected`, atomically. Returns the old value.

    Two floats also count as equal if they have the same bits, so `expected` may be NaN.
    """
    return ask_work_item("atomic_compare_exchange", a, index, expected, value)
