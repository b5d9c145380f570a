"""What it costs to launch on PyTorch's tensors, and to use a kernel as a layer."""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType

import numpy as np

import hetero as ht
from benchmarks.timing import AbsentError, Contender, Row, keeping, peer_module, race, uniform

_SMALL, _LARGE = 1024, 2**22


@ht.kernel
def multiply(out, a, b):
    i = ht.global_id()
    out[i] = a[i] * b[i]


def product(a: ht.Array, b: ht.Array) -> ht.Array:
    out = ht.empty(a.shape, a.dtype)
    multiply[a.shape](out, a, b)
    return out


def on_cpu() -> Iterator[Row]:
    torch = peer_module("torch")
    yield from _launch(torch)
    yield from _layers(torch, "cpu", lambda: None)


def on_cuda() -> Iterator[Row]:
    torch = peer_module("torch")
    if not (ht.devices("cuda") and torch.cuda.is_available()):
        raise AbsentError("there is no NVIDIA GPU that PyTorch can use")
    yield from _layers(torch, "cuda", torch.cuda.synchronize)


def _launch(torch: ModuleType) -> Iterator[Row]:
    out, a, b = np.zeros(64, np.float32), uniform(64), uniform(64, seed=1)
    to, x, y = map(torch.tensor, (out, a, b))
    yield from race(
        "a launch on 3 CPU tensors",
        a * b,
        Contender("hetero", lambda: multiply[64](to, x, y), to.numpy),
        Contender("on NumPy arrays", lambda: multiply[64](out, a, b), lambda: out, 1 / 2),
    )


def _layers(torch: ModuleType, place: str, wait: Callable[[], object]) -> Iterator[Row]:
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, seed):
            a, b = ctx.saved_tensors
            return seed * b, seed * a

    def contender(name: str, layer, arrays: list[np.ndarray], target: float | None) -> Contender:
        a, b, seed = (torch.tensor(each, device=place) for each in arrays)
        inputs = a.requires_grad_(), b.requires_grad_()

        def step() -> tuple[object, ...]:
            return (out := layer(a, b)), *torch.autograd.grad(out, inputs, seed)

        return keeping(name, step, lambda kept: torch.stack(kept).detach().cpu(), target, wait)

    wrapped = import_module("hetero.torch").wrap(product)
    for length, target in ((_SMALL, 1 / 1.5), (_LARGE, None)):
        a, b, seed = arrays = [uniform(length, seed=each) for each in range(3)]
        yield from race(
            f"layer of {length}, and backward, {place}",
            np.stack([a * b, seed * b, seed * a]),
            contender("hetero", wrapped, arrays, None),
            contender("autograd.Function", Product.apply, arrays, target),
        )
