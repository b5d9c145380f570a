"""Compiles generated Python to PTX, and PTX to a cubin. It is imported only on a cache miss."""

import math
import re
import warnings
from collections import Counter
from typing import Any
from unittest import mock

import numpy as np
from cuda.bindings import nvjitlink

from hetero.backends.cuda.install import INSTALL
from hetero.backends.cuda.lowering import CudaLowering
from hetero.backends.interrupts import deferring_interrupts
from hetero.backends.llvm.intrinsics import numba_type, python_function
from hetero.compiler.codegen.python import emit_python
from hetero.compiler.program import Program
from hetero.language.errors import DeviceError

# numba-cuda 0.30 looks for `row_stack`, which NumPy 2.5 has dropped, while it loads its tables.
# It also uses what NumPy has deprecated, which must not stop a program whose warnings are errors.
with (
    mock.patch.object(np, "row_stack", vars(np).get("row_stack", np.vstack), create=True),
    warnings.catch_warnings(action="ignore", category=DeprecationWarning),
):
    from numba import cuda
    from numba.cuda.cudadrv.error import CCSupportError, NvvmSupportError
    from numba.cuda.descriptor import cuda_target
    from numba.cuda.extending import intrinsic

    cuda_target.target_context.refresh()


_GROUP_THAT_ALWAYS_FITS = 256
# PTX is never made for a newer GPU than this, because NVVM would switch to a dialect of LLVM in
# which CUDA 12 rejects our code. The linker compiles this PTX for newer GPUs.
_NEWEST_PTX = (9, 0)
_LINKER_IS_OLDER = "Unsupported .version"  # The linker's log says this.


@deferring_interrupts()
def ptx(program: Program, capability: tuple[int, int]) -> str:
    source = emit_python(program)
    function = python_function(source, program.precision, CudaLowering, intrinsic)
    parameters = tuple(map(numba_type, source.parameters))
    try:
        # Any warning would be about code that the user never wrote.
        with warnings.catch_warnings(action="ignore"):
            text, _ = cuda.compile_ptx(function, parameters, cc=min(capability, _NEWEST_PTX))
    except (CCSupportError, NvvmSupportError) as error:
        raise DeviceError(
            f"NVIDIA's compiler cannot be used ({error}). To mend it, {INSTALL}"
        ) from None
    mangled = re.findall(r"\.entry (\w+)", text)[0]
    # A large group fits only if the assembler is told to limit each thread's registers. A small
    # group is not declared, because the assembler would then use more registers than it needs.
    size, bound = math.prod(program.threads or ()), ""
    if program.most_registers:
        bound = f"\n.maxnreg {program.most_registers}"
    elif size > _GROUP_THAT_ALWAYS_FITS:
        bound = f"\n.maxntid {size}, 1, 1"
    text = re.sub(r"\.entry \w+\([^)]*\)", lambda found: found[0] + bound, text)
    return _with_safe_shifts(_with_reductions(text.replace(mangled, source.entry)))


def _with_safe_shifts(text: str) -> str:
    """Shift a 64-bit value left by 31 in two halves.

    CUDA 13.0's assembler may make that shift a product with -2**31. NVVM writes it for
    `a[n // 2]`, among others.
    """
    halves = (
        r"{ .reg .b32 %low, %high; mov.b64 {%low, %high}, \2; "
        r"shf.l.wrap.b32 %high, %low, %high, 31; shl.b32 %low, %low, 31; "
        r"mov.b64 \1, {%low, %high}; }"
    )
    return re.sub(r"shl\.b64\s+(%\w+), (%\w+), 31;", halves, text)


def _with_reductions(text: str) -> str:
    """Turn each `atom` whose result is unused into a `red`, for which no answer comes back.

    The assembler does not do that in a kernel that also has an atomic whose result is used.
    """
    uses = Counter(re.findall(r"%\w+", text))

    def reduction(found: re.Match[str]) -> str:
        return f"red.{found[1]} " if uses[found[2]] == 1 else found[0]

    return re.sub(r"atom\.(global\.(?:add|min|max|and|or|xor)\.\w+)\s+(%\w+),", reduction, text)


def cubin(text: str, capability: tuple[int, int]) -> bytes:
    """Assemble PTX. The driver could do this too, but it refuses PTX that is newer than itself."""
    code = text.encode()
    try:
        linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    # RuntimeError means that the linker is missing.
    except (nvjitlink.nvJitLinkError, RuntimeError) as error:
        raise DeviceError(
            "NVIDIA's linker cannot make code for compute capability {}.{} ".format(*capability)
            + f"({error}). To get one that can, {INSTALL}"
        ) from None
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, code, len(code), "kernel")
        nvjitlink.complete(linker)
        result = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, result)
    except nvjitlink.nvJitLinkError as error:
        log = _error_log(linker) or str(error)
        cure = f"\nIt is older than NVIDIA's compiler. To mend that, {INSTALL}"
        raise DeviceError(
            f"NVIDIA's linker refused the kernel: {log}{cure if _LINKER_IS_OLDER in log else ''}"
        ) from None
    finally:
        nvjitlink.destroy(linker)
    return bytes(result)


def _error_log(linker: Any) -> str:
    log = bytearray(nvjitlink.get_error_log_size(linker) + 1)
    nvjitlink.get_error_log(linker, log)
    return log.decode(errors="replace").strip("\0\n ")
