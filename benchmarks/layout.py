"""Interleaving against a plain copy, NumPy and PyTorch, and records against separate arrays."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race, uniform
from hetero.backends.cores import usable_cores
from hetero.layout import deinterleave, interleave

CASES = list(product((np.float32, np.float64), (2, 3, 4, 8, 16)))
SHORT = {"rounds": 5, "batch_seconds": 0.005}  # there are many cases, and their times are steady


@ht.kernel
def move_records(p, dt):
    i = ht.global_id()
    p[i].x += dt * p[i].vx
    p[i].y += dt * p[i].vy


@ht.kernel
def move_arrays(x, y, vx, vy, dt):
    i = ht.global_id()
    x[i] += dt * vx[i]
    y[i] += dt * vy[i]


def records_against_arrays(count: int) -> Iterator[Row]:
    names, device = ("x", "y", "vx", "vy"), ht.current_device()
    host = uniform((count, 4)).view([(name, np.float32) for name in names])[:, 0]
    records, arrays = ht.array(host, layout="soa"), [ht.array(host[name]) for name in names]

    def contender(name, launch, x, target=None):
        def result():
            x[...] = host["x"]
            launch()
            return x.numpy()

        return Contender(name, launch, result, target, device.synchronize)

    return race(
        f"{device} kernel on soa records, 2^{count.bit_length() - 1}",
        host["x"] + 0.5 * host["vx"],
        contender("hetero", partial(move_records[count], records, 0.5), records["x"]),
        contender("separate arrays", partial(move_arrays[count], *arrays, 0.5), arrays[0], 0.95),
    )


def threaded_copy(threads: ThreadPoolExecutor, out: np.ndarray, source: np.ndarray) -> None:
    pieces = [np.array_split(each.reshape(-1), usable_cores()) for each in (out, source)]
    list(threads.map(np.copyto, *pieces))


def on_cpu(dtype, count: int, threads: ThreadPoolExecutor) -> Iterator[Row]:
    fields = uniform((count, 2**28 // np.dtype(dtype).itemsize // count), dtype)
    records = np.ascontiguousarray(fields.T)
    for name, expected, ours, stack in (
        ("interleave", records, partial(interleave, list(fields)), partial(np.stack, fields, 1)),
        ("deinterleave", fields, partial(deinterleave, records), partial(np.stack, records.T)),
    ):
        outs = [np.zeros_like(expected) for _ in range(3)]
        runs = (
            partial(ours, out=outs[0]),
            partial(threaded_copy, threads, outs[1], expected),
            partial(stack, out=outs[2]),
        )
        names, targets = ("hetero", "threaded copy", "np.stack"), (None, 0.75, 2 * (count >= 4))
        contenders = map(Contender, names, runs, (each.view for each in outs), targets)
        yield from race(f"CPU {name}, {count} x {fields.dtype}", expected, *contenders, **SHORT)


def on_gpu(dtype, count: int) -> Iterator[Row]:
    """Results are compared on the GPU, and only the verdicts come back."""
    torch, cuda = peer_module("torch"), ht.device("cuda")
    opencl = [each for each in ht.devices("opencl") if each.model == cuda.model]
    length, kind = 2**30 // np.dtype(dtype).itemsize // count, getattr(torch, np.dtype(dtype).name)
    fields = torch.rand((count, length), dtype=kind, device="cuda")
    records = fields.T.contiguous()
    staging = ht.pinned(count * length, dtype, cuda)
    for name, given, expected in (
        ("interleave", fields, records),
        ("deinterleave", records, fields),
    ):

        def by_pytorch(label, source, target, expected=expected):
            out = torch.zeros_like(expected)
            is_right = partial(out.equal, expected)
            return Contender(
                label, partial(out.copy_, source), is_right, target, torch.cuda.synchronize
            )

        copy, turned = (
            by_pytorch("device copy", expected, 0.95),
            by_pytorch("PyTorch transposed", given.T, 1),
        )
        for device in (cuda, *opencl[:1]):
            ht.copy(staging.reshape(given.shape), given).wait()
            source = ht.array(staging.reshape(given.shape), device=device)
            out, back = ht.zeros(expected.shape, dtype, device), staging.reshape(expected.shape)
            run = (
                partial(interleave, list(source))
                if given is fields
                else partial(deinterleave, source)
            )

            def is_right(out=out, back=back, expected=expected):
                ht.copy(back, out).wait()
                return torch.from_numpy(back).cuda().equal(expected)

            ours = Contender("hetero", partial(run, out=out), is_right, wait=device.synchronize)
            peers = (copy, turned) if device is cuda else (replace(copy, target=0.85),)
            work = f"{device} {name}, {count} x {out.dtype}"
            yield from race(work, np.True_, ours, *peers, rounds=5, rest_seconds=0)


def small_on_gpu() -> Iterator[Row]:
    torch, host = peer_module("torch"), uniform((4, 20_000), np.float64)
    ours, theirs = list(map(ht.array, host)), [torch.from_numpy(each).cuda() for each in host]
    wait = torch.cuda.synchronize
    return race(
        "cuda:0 interleave, 4 x 20,000 float64",
        host.T,
        keeping("hetero", partial(interleave, ours), wait=wait),
        keeping("torch.stack", partial(torch.stack, theirs, 1), lambda x: x.cpu().numpy(), 1, wait),
    )


def run() -> Iterator[Row]:
    with ht.device("cpu"), ThreadPoolExecutor(usable_cores()) as threads:
        yield from records_against_arrays(2**24)
        for dtype, count in CASES:
            yield from on_cpu(dtype, count, threads)


def run_on_gpu() -> Iterator[Row]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    with ht.device("cuda"):
        yield from small_on_gpu()
        yield from records_against_arrays(2**25)
    for dtype, count in CASES:
        yield from on_gpu(dtype, count)
