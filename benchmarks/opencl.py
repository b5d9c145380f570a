"""Each OpenCL device against hand-written OpenCL C, launched by plain pyopencl."""

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import hetero as ht
from benchmarks.cuda import by_hetero
from benchmarks.timing import AbsentError, Contender, Row, race, uniform

_TRIAD = """
kernel void triad(global float *a, global const float *b, global const float *c, float scalar) {
    size_t i = get_global_id(0);
    a[i] = b[i] + scalar * c[i];
}
"""


def peer_device(device: ht.Device) -> cl.Device:
    listed = (each for platform in cl.get_platforms() for each in platform.get_devices())
    return next(each for each in listed if each.name.strip() == device.model)


def buffers_on(device: cl.Device, *arrays: np.ndarray) -> tuple[cl.CommandQueue, list[cl.Buffer]]:
    context, flags = cl.Context([device]), cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    return cl.CommandQueue(context), [cl.Buffer(context, flags, hostbuf=each) for each in arrays]


def by_hand(device: cl.Device, b: np.ndarray, c: np.ndarray, target: float) -> Contender:
    result = np.zeros_like(b)
    queue, (a, b, c) = buffers_on(device, result, b, c)
    kernel, shape = cl.Kernel(cl.Program(queue.context, _TRIAD).build(), "triad"), result.shape
    kernel.set_scalar_arg_dtypes([None, None, None, np.float32])

    def read() -> np.ndarray:
        cl.enqueue_copy(queue, result, a)
        return result

    return Contender(
        "OpenCL C in pyopencl",
        lambda: kernel(queue, shape, None, a, b, c, 0.4),
        read,
        target,
        queue.finish,
    )


def run() -> Iterator[Row]:
    if not ht.devices("opencl"):
        raise AbsentError("there is no OpenCL driver")
    for device in ht.devices("opencl"):
        peer = peer_device(device)
        power = 28 if peer.type & cl.device_type.GPU and device.memory > 2**33 else 25
        for work, count, target in (
            (f"triad, 2^{power} float32", 2**power, 0.95),
            ("launch", 64, 1 / 1.3),
        ):
            b, c = uniform(count), uniform(count, seed=1)
            with device:
                yield from race(
                    f"{device} {work}", b + 0.4 * c, by_hetero(b, c), by_hand(peer, b, c, target)
                )
