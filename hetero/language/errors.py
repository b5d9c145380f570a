"""The errors and warnings of the package."""


class Error(Exception):
    """The base of `CompileError` and `DeviceError`."""

    __module__ = "hetero"


class CompileError(Error):
    """A kernel is outside the supported subset of Python, or its types do not fit."""

    __module__ = "hetero"


class DeviceError(Error):
    """A device is missing, is broken, or cannot do what was asked."""

    __module__ = "hetero"


class KernelWarning(UserWarning):
    """A kernel runs, but probably not as its author meant."""

    __module__ = "hetero"
