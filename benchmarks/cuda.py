"""An NVIDIA GPU against PyTorch, CuPy and numba.cuda."""

from collections.abc import Iterator

import numpy as np

import hetero as ht
from benchmarks import kernels
from benchmarks.timing import AbsentError, Contender, Row, peer_module, race, uniform

_TRIAD = """
extern "C" __global__ void triad(float *a, const float *b, const float *c, float scalar, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] = b[i] + scalar * c[i];
}
"""
_SCALAR = np.float32(0.4)


def by_hetero(b: np.ndarray, c: np.ndarray) -> Contender:
    count, a, b, c = len(b), ht.zeros(len(b), b.dtype), ht.array(b), ht.array(c)
    return Contender(
        "hetero", lambda: kernels.triad[count](a, b, c, 0.4), a.numpy, wait=a.device.synchronize
    )


def by_pytorch(b: np.ndarray, c: np.ndarray, target: float | None) -> Contender:
    torch = peer_module("torch")
    b, c = torch.from_numpy(b).cuda(), torch.from_numpy(c).cuda()
    a = torch.zeros_like(b)
    return Contender(
        "PyTorch",
        lambda: torch.add(b, c, alpha=0.4, out=a),
        lambda: a.cpu().numpy(),
        target,
        torch.cuda.synchronize,
    )


def by_raw_kernel(b: np.ndarray, c: np.ndarray, target: float) -> Contender:
    cupy = peer_module("cupy")
    kernel, groups = cupy.RawKernel(_TRIAD, "triad"), (-(-len(b) // 256),)
    a = cupy.zeros(len(b), b.dtype)
    arguments = (a, cupy.asarray(b), cupy.asarray(c), _SCALAR, np.int32(len(b)))
    return Contender(
        "CuPy RawKernel",
        lambda: kernel(groups, (256,), arguments),
        a.get,
        target,
        cupy.cuda.runtime.deviceSynchronize,
    )


def by_elementwise_kernel(b: np.ndarray, c: np.ndarray, target: float) -> Contender:
    cupy = peer_module("cupy")
    kernel = cupy.ElementwiseKernel("T b, T c, T scalar", "T a", "a = b + scalar * c")
    a, b, c = cupy.zeros(len(b), b.dtype), cupy.asarray(b), cupy.asarray(c)
    return Contender(
        "CuPy ElementwiseKernel",
        lambda: kernel(b, c, _SCALAR, a),
        a.get,
        target,
        cupy.cuda.runtime.deviceSynchronize,
    )


def by_numba(b: np.ndarray, c: np.ndarray, target: float | None) -> Contender:
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda needs it, and NumPy 2.5 has none
    cuda = peer_module("numba.cuda")

    @cuda.jit
    def triad(a, b, c, scalar):
        i = cuda.grid(1)
        if i < len(a):
            a[i] = b[i] + scalar * c[i]

    a, b, c = map(cuda.to_device, (np.zeros_like(b), b, c))
    launch = triad[-(-len(b) // 256), 256]
    return Contender(
        "numba.cuda", lambda: launch(a, b, c, _SCALAR), a.copy_to_host, target, cuda.synchronize
    )


def triads() -> Iterator[Row]:
    b, c = uniform(2**28), uniform(2**28, seed=1)
    peers = (
        by_pytorch(b, c, 0.95),
        by_numba(b, c, 1),
        by_raw_kernel(b, c, 1),
        by_elementwise_kernel(b, c, 1),
    )
    yield from race("CUDA triad, 2^28 float32", b + 0.4 * c, by_hetero(b, c), *peers)
    b, c = b[:64], c[:64]
    peers = by_raw_kernel(b, c, 1), by_pytorch(b, c, None)
    yield from race("CUDA launch on device arrays", b + 0.4 * c, by_hetero(b, c), *peers)


def copies() -> Iterator[Row]:
    cupy = peer_module("cupy")
    host, wait = uniform(2**28), cupy.cuda.runtime.deviceSynchronize
    ours, theirs = ht.zeros(host.shape, host.dtype), cupy.zeros(host.shape, host.dtype)
    yield from race(
        "CUDA pageable upload, 1 GiB",
        host,
        Contender("hetero", lambda: ht.copy(ours, host).wait(), ours.numpy),
        Contender("CuPy", lambda: theirs.set(host), theirs.get, 3, wait),
    )
    first, second = np.zeros_like(host), np.zeros_like(host)
    yield from race(
        "CUDA pageable download, 1 GiB",
        host,
        Contender("hetero", lambda: ht.copy(first, ours).wait(), lambda: first),
        Contender("CuPy", lambda: theirs.get(out=second), lambda: second, 2, wait),
    )


def run() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    with ht.device("cuda"):
        yield from triads()
        yield from copies()
