"""Keeps a forked child from calling the driver, and turns pyopencl's errors into hetero's."""

from types import TracebackType

import pyopencl as cl

from hetero.backends import forks
from hetero.backends.interface import forked_error
from hetero.language.errors import DeviceError

_NO_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class _Guard:
    """The context manager that surrounds every call of the driver."""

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
    return error_for(error.code, str(error))


def error_for(status: int, text: str) -> Exception:
    exception = MemoryError if status in _NO_MEMORY else DeviceError
    return exception(f"the OpenCL driver reports: {text}")


guard = _Guard()
