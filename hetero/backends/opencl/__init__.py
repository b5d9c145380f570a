"""The backend for any device that has an OpenCL 1.2 driver. It uses pyopencl."""

from hetero.backends.interface import Compiler, Hardware
from hetero.backends.opencl.compiler import OpenCLCompiler
from hetero.language.errors import DeviceError


def discover() -> list[Hardware]:
    try:
        from hetero.backends.opencl import hardware
    except ImportError as error:
        raise DeviceError(
            f"pyopencl does not load ({error}). Run `pip install pyopencl`."
        ) from None
    return hardware.discover()


def compiler() -> Compiler:
    return OpenCLCompiler(is_gpu=True)
