"""Work-groups, atomics, reductions and scans."""

from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import pyopencl as cl

import hetero as ht
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race, uniform
from examples import histogram, matrix_multiply

# The examples' own algorithms. A dialect's words fill the capitals.
_PRODUCT = """
KERNEL void product(GLOBAL float *out, GLOBAL const float *a, GLOBAL const float *b,
                    int rows, int depth, int columns) {
    LOCAL float left[16][16], right[16][16];
    int y = LOCAL_Y, x = LOCAL_X, i = GROUP_Y * 16 + y, j = GROUP_X * 16 + x;
    float total = 0;
    for (int start = 0; start < depth; start += 16) {
        left[y][x] = i < rows && start + x < depth ? a[i * depth + start + x] : 0;
        right[y][x] = start + y < depth && j < columns ? b[(start + y) * columns + j] : 0;
        BARRIER;
        for (int k = 0; k < 16; k++) total += left[y][k] * right[k][x];
        BARRIER;
    }
    if (i < rows && j < columns) out[i * columns + j] = total;
}
"""
_CUDA = {
    "KERNEL": 'extern "C" __global__', "GLOBAL": "", "LOCAL": "__shared__",
    "LOCAL_X": "threadIdx.x", "LOCAL_Y": "threadIdx.y",
    "GROUP_X": "blockIdx.x", "GROUP_Y": "blockIdx.y", "BARRIER": "__syncthreads()",
}  # fmt: skip
_OPENCL = {
    "KERNEL": "kernel", "GLOBAL": "global", "LOCAL": "local",
    "LOCAL_X": "get_local_id(0)", "LOCAL_Y": "get_local_id(1)", "GROUP_X": "get_group_id(0)",
    "GROUP_Y": "get_group_id(1)", "BARRIER": "barrier(CLK_LOCAL_MEM_FENCE)",
}  # fmt: skip
_HISTOGRAM = """
extern "C" __global__ void count(int *bins, const unsigned char *pixels, int length) {
    __shared__ int own[256];
    own[threadIdx.x] = 0;
    __syncthreads();
    for (int step = 0; step < 64; step++) {
        int k = (blockIdx.x * 64 + step) * 256 + threadIdx.x;
        if (k < length) atomicAdd(&own[pixels[k]], 1);
    }
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}
"""


def _in(dialect: dict[str, str], source: str) -> str:
    return "".join(f"#define {word} {meaning}\n" for word, meaning in dialect.items()) + source


def _pixels(power: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, 2**power, np.uint8)


def _counting(name: str, count, bins, read=np.asarray, target=None, wait=lambda: None):
    """The timed runs add to the same bins, so the check starts them afresh."""

    def result() -> np.ndarray:
        bins[...] = 0
        count()
        return read(bins)

    return Contender(name, count, result, target, wait)


def _our_product(a: np.ndarray, b: np.ndarray) -> Contender:
    out, a, b = ht.zeros(a.shape, a.dtype), ht.array(a), ht.array(b)
    launch = matrix_multiply.tiled_product[out.shape]
    return Contender("hetero", lambda: launch(out, a, b), out.numpy, wait=out.device.synchronize)


def cpu_product() -> Iterator[Row]:
    platforms = cl.get_platforms() if ht.devices("opencl") else []
    found = [each for each in platforms if each.name == "Portable Computing Language"]
    if not found:
        raise AbsentError("PoCL is not installed")
    context = cl.Context(found[0].get_devices(cl.device_type.CPU)[:1])
    a, b = uniform((1024, 1024)), uniform((1024, 1024), seed=1)
    queue, result = cl.CommandQueue(context), np.zeros_like(a)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(context, flags, hostbuf=each) for each in (result, a, b)]
    kernel = cl.Kernel(cl.Program(context, _in(_OPENCL, _PRODUCT)).build(), "product")
    peer = Contender(
        "OpenCL C on PoCL",
        lambda: kernel(queue, a.shape, (16, 16), *buffers, *[np.int32(len(a))] * 3),
        lambda: (cl.enqueue_copy(queue, result, buffers[0]), result)[1],
        1,
        queue.finish,
    )
    return race("CPU tiled matrix multiply, 1024^2", a @ b, _our_product(a, b), peer)


def cpu_reduce_and_scan() -> Iterator[Row]:
    x = uniform(2**26)
    ours, theirs = keeping("hetero", lambda: ht.reduce(x)), keeping("NumPy", x.sum, target=1.5)
    yield from race("CPU reduce, 2^26 float32", x.sum(dtype=float), ours, theirs)
    x = _pixels(24).astype(np.int64)
    first, second = np.zeros_like(x), np.zeros_like(x)
    ours = keeping("hetero", lambda: ht.scan(x, out=first))
    theirs = keeping("NumPy", lambda: np.cumsum(x, out=second))
    yield from race("CPU scan, 2^24 int64", x.cumsum(), ours, theirs)


@numba.njit
def numba_count(bins, pixels):
    for i in range(len(pixels)):
        bins[pixels[i]] += 1


def cpu_histogram() -> Iterator[Row]:
    pixels, (ours, theirs) = _pixels(26), np.zeros((2, 256), np.int64)
    return race(
        "CPU histogram, 2^26 uint8",
        np.bincount(pixels),
        _counting("hetero", lambda: histogram.count[len(pixels)](ours, pixels), ours),
        _counting("serial numba", lambda: numba_count(theirs, pixels), theirs, target=1),
    )


def cuda_reduce_and_scan() -> Iterator[Row]:
    cupy, torch, host = peer_module("cupy"), peer_module("torch"), uniform(2**28)
    ours, by_cupy, by_torch = ht.array(host), cupy.asarray(host), torch.from_numpy(host).cuda()
    wait = cupy.cuda.runtime.deviceSynchronize
    for name, expected, target, functions in (
        ("reduce", host.sum(dtype=float), 0.95, (ht.reduce, cupy.sum, torch.sum)),
        ("scan", host.cumsum(dtype=float), 0.8, (ht.scan, cupy.cumsum, lambda x: x.cumsum(0))),
    ):
        calls = map(partial, functions, (ours, by_cupy, by_torch))
        yield from race(
            f"CUDA {name}, 2^28 float32",
            expected,
            keeping("hetero", next(calls), wait=wait),
            keeping("CuPy", next(calls), cupy.asnumpy, target, wait),
            keeping("PyTorch", next(calls), lambda x: x.cpu().numpy(), target, wait),
            tolerance=1e-3,  # the peers' scans drift
        )


def cuda_product() -> Iterator[Row]:
    cupy, (a, b) = peer_module("cupy"), uniform((2, 4096, 4096))
    kernel, out = cupy.RawKernel(_in(_CUDA, _PRODUCT), "product"), cupy.zeros(a.shape, a.dtype)
    arguments = (out, cupy.asarray(a), cupy.asarray(b), *[np.int32(len(a))] * 3)
    peer = Contender(
        "CUDA C",
        lambda: kernel((len(a) // 16,) * 2, (16, 16), arguments),
        out.get,
        0.95,
        cupy.cuda.runtime.deviceSynchronize,
    )
    return race("CUDA tiled matrix multiply, 4096^2", a @ b, _our_product(a, b), peer)


def cuda_histogram() -> Iterator[Row]:
    cupy, host = peer_module("cupy"), _pixels(28)
    kernel, wait = cupy.RawKernel(_HISTOGRAM, "count"), cupy.cuda.runtime.deviceSynchronize
    pixels, bins, theirs = ht.array(host), ht.zeros(256, np.int32), cupy.zeros(256, np.int32)
    threads = len(host) // histogram.PIXELS_PER_ITEM
    run = partial(
        kernel, (threads // 256,), (256,), (theirs, cupy.asarray(host), np.int32(len(host)))
    )
    expected = sum(np.bincount(each, minlength=256) for each in np.split(host, 256))
    for work, launch, target in (
        ("in groups", histogram.count_in_groups[threads], 0.95),
        ("by plain atomics", histogram.count[len(host)], None),
    ):
        yield from race(
            f"CUDA histogram {work}, 2^28 uint8",
            expected,
            _counting("hetero", partial(launch, bins, pixels), bins, wait=wait),
            _counting("CUDA C, in groups", run, theirs, cupy.asnumpy, target, wait),
        )


def run() -> Iterator[Row]:
    with ht.device("cpu"):
        yield from cpu_reduce_and_scan()
        yield from cpu_histogram()
        yield from cpu_product()


def run_on_cuda() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    with ht.device("cuda"):
        yield from cuda_reduce_and_scan()
        yield from cuda_product()
        yield from cuda_histogram()
