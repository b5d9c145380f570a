"""The backend for NVIDIA GPUs. numba.cuda compiles, and the driver's API does all the rest."""

import ctypes
import os

from hetero.backends import versions
from hetero.backends.cuda.compiler import CudaCompiler
from hetero.backends.cuda.install import INSTALL
from hetero.backends.interface import Compiler, Hardware
from hetero.language.errors import DeviceError

_LIBRARY = "libcuda.so.1" if os.name == "posix" else "nvcuda.dll"


def discover() -> list[Hardware]:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise DeviceError(
            f"no NVIDIA driver was found ({error}). With an NVIDIA GPU, install its driver, and "
            f"then {INSTALL}"
        ) from None
    if versions.stamp("numba_cuda") is None:
        raise DeviceError(f"there is an NVIDIA driver, but not numba-cuda. To add it, {INSTALL}")
    from hetero.backends.cuda import hardware

    return hardware.discover(library)


def compiler() -> Compiler:
    return CudaCompiler((7, 5))
