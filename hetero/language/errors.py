"""The errors and warnings of the package."""

from decimal import Decimal


class Error(Exception):
    """The base of `CompileError`, `DeviceError` and `DebugError`."""

    __module__ = "hetero"


class CompileError(Error):
    """A kernel is outside the supported subset of Python, or its types do not fit."""

    __module__ = "hetero"


class BreakpointError(CompileError):
    """A kernel calls `breakpoint`, so only `ht.debug` can run it."""


class DeviceError(Error):
    """A device is missing, is broken, or cannot do what was asked."""

    __module__ = "hetero"


class DebugError(Error):
    """`ht.debug` has found a race, a read of an unset element, or a NaN.

    `array` is the array's name and `element` an index in it; for a NaN, both are None. `items` has
    the ids of the one or two work-items, and `lines` the file and the line number for each.
    """

    __module__ = "hetero"

    array: str | None = None
    element: tuple[int, ...] | None = None
    items: tuple[tuple[int, ...], ...] = ()
    lines: tuple[tuple[str, int], ...] = ()


class KernelWarning(UserWarning):
    """A kernel runs, but probably not as its author meant."""

    __module__ = "hetero"


NUMBA_HINT = (
    "kernel[shape] runs one work-item for each index of shape, and ht.global_id() has one id for "
    "each axis. It is not numba's kernel[blocks, threads]: for n elements write kernel[n]."
)


def shortened(value: int) -> str:
    """Return an int as text for a message. Python refuses to write out a very long one."""
    return str(value) if value.bit_length() <= 128 else f"{Decimal(value):.3e}"
