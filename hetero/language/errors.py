"""The errors and warnings of the package."""

from decimal import Decimal


class Error(Exception):
    """The base of `CompileError`, `DeviceError` and `DebugError`."""

    __module__ = "hetero"


class CompileError(Error):
    """A kernel is outside the supported subset of Python, or its types do not fit."""

    __module__ = "hetero"


class DeviceError(Error):
    """A device is missing, is broken, or cannot do what was asked."""

    __module__ = "hetero"


class DebugError(Error):
    """`ht.debug` has found a race, a read of an unset element, or a NaN."""

    __module__ = "hetero"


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
