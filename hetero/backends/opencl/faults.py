"""The known ways in which OpenCL drivers depart from the specification."""

import sys
from typing import NamedTuple

import pyopencl as cl

from hetero.backends.opencl.identity import NVIDIA


class Faults(NamedTuple):
    understates_groups: bool  # A kernel's reported group limit is less than it was built for.
    finishes_early: bool  # clFinish does not wait for commands that were flushed before it.
    blocks_on_copies: bool  # A copy of pageable memory first waits for the whole queue.
    holds_commands: bool  # It may start a command only once the queue is flushed, which takes time.
    reorders_sums: bool  # The compiler vectorises loops that add floats, which changes the sum.
    narrows_floats: bool  # It garbles a float constant in a select with a converted int16.
    cuts_loops: bool  # A thread may run only 65,535 rounds of all its loops together.


def faults_of(device: cl.Device) -> Faults:
    is_rusticl = device.platform.name == "rusticl"
    is_cpu = bool(device.type & cl.device_type.CPU)
    return Faults(
        understates_groups=is_rusticl or NVIDIA in device.extensions,
        finishes_early=is_rusticl,
        blocks_on_copies=NVIDIA in device.extensions,
        holds_commands=not (NVIDIA in device.extensions and sys.platform == "linux"),
        reorders_sums=is_cpu and "Intel" in device.platform.vendor,
        narrows_floats=is_rusticl,
        cuts_loops="llvmpipe" in device.name,
    )
