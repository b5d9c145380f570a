"""Rounding of whole numbers, for sizes and counts."""


def divided_up(total: int, size: int) -> int:
    """How many pieces of `size` it takes to hold `total`."""
    return -(-total // size)


def rounded_up(total: int, unit: int) -> int:
    return divided_up(total, unit) * unit


def power_of_two_within(most: int) -> int:
    """The largest power of two that is at most `most`, which must be positive."""
    return 1 << (most.bit_length() - 1)
