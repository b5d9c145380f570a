"""Launches the programs of kernels.cl: as CUDA C by CuPy, and as OpenCL C by plain pyopencl."""

from functools import cache
from pathlib import Path

import numpy as np
import pyopencl as cl

import hetero as ht
from benchmarks.opencl import peer_device
from benchmarks.programs.geometry import counts_and_group
from benchmarks.programs.problems import PARTIAL_SUMS, Problem
from benchmarks.timing import AbsentError, Contender, peer_module

SOURCE = Path(__file__).with_name("kernels.cl").read_text()


def as_cuda(problem: Problem, device: ht.Device) -> Contender:
    cupy = peer_module("cupy")
    kernel = cupy.RawKernel(SOURCE, f"{problem.name}_kernel")
    counts, group = counts_and_group(problem)
    arguments = (*problem.arguments(cupy.asarray), *map(np.int32, problem.sizes))
    return Contender(
        "CUDA C",
        lambda: kernel(counts, group, arguments),
        lambda: [each.get() for each in arguments[: len(problem.outputs)]],
        wait=cupy.cuda.runtime.deviceSynchronize,
    )


def is_cpu(device: ht.Device) -> bool:
    """For an OpenCL device."""
    return not peer_device(device).type & (cl.device_type.GPU | cl.device_type.ACCELERATOR)


@cache
def _built(device: ht.Device) -> tuple[cl.CommandQueue, cl.Program]:
    context = cl.Context([peer_device(device)])
    options = ["-DON_CPU"] if is_cpu(device) else []
    return cl.CommandQueue(context), cl.Program(context, SOURCE).build(options)


def _shape_and_group(problem: Problem, device: ht.Device) -> tuple:
    if not is_cpu(device):
        counts, group = counts_and_group(problem)
        return tuple(count * side for count, side in zip(counts, group, strict=True)), group
    # A CPU's driver chooses its own groups.
    return ((PARTIAL_SUMS,), (1,)) if problem.name == "dot" else (problem.shape[::-1], None)


def as_opencl(problem: Problem, device: ht.Device) -> Contender:
    queue, program = _built(device)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    arguments = problem.arguments(lambda array: cl.Buffer(queue.context, flags, hostbuf=array))
    kernel = cl.Kernel(program, f"{problem.name}_kernel")
    kernel.set_args(*arguments, *map(np.int32, problem.sizes))
    shape, group = _shape_and_group(problem, device)

    def read() -> list[np.ndarray]:
        results = list(map(np.empty_like, problem.outputs))
        for result, buffer in zip(results, arguments, strict=False):
            cl.enqueue_copy(queue, result, buffer)
        return results

    def run(buffers: list) -> None:  # takes them to keep them alive, which the kernel does not
        cl.enqueue_nd_range_kernel(queue, kernel, shape, group)

    return Contender("OpenCL C", lambda: run(arguments), read, wait=queue.finish)


def as_opencl_on_cpu(problem: Problem, device: ht.Device) -> Contender:
    """For a race with hetero's own CPU backend."""
    drivers = list(filter(is_cpu, ht.devices("opencl")))
    if not drivers:
        raise AbsentError("there is no OpenCL driver for the CPU")
    return as_opencl(problem, drivers[0])
