"""Keeps a forked child out of the driver, and words pyopencl's errors."""

from types import TracebackType

import pyopencl as cl

from hetero.backends import forks
from hetero.backends.interface import forked_error
from hetero.language.errors import DeviceError


class _Guard:
    """A context for every call of the driver."""

    def __init__(self) -> None:
        self.is_forked = False
        forks.in_child(lambda: setattr(self, "is_forked", True))

    def __enter__(self) -> None:
        if self.is_forked:
            raise forked_error("OpenCL")

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, cl.Error):
            raise translated(error) from None


def translated(error: cl.Error) -> Exception:
    exception = MemoryError if isinstance(error, cl.MemoryError) else DeviceError
    return exception(f"the OpenCL driver reports: {error}")


guard = _Guard()
