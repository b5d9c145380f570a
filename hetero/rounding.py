"""Rounding of whole numbers, for sizes and counts."""


def divided_up(total: int, size: int) -> int:
    """How many pieces of `size` it takes to hold `total`."""
    return -(-total // size)


def rounded_up(total: int, unit: int) -> int:
    return divided_up(total, unit) * unit


def power_of_two_within(most: int) -> int:
    """The largest power of two that is at most `most`, which must be positive."""
    return 1 << (most.bit_length() - 1)


def power_below(value: int) -> int:
    """The largest power of two that is at most `value`, or 1."""
    return 1 << max(value, 1).bit_length() - 1


def power_above(value: int) -> int:
    """The smallest power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()
