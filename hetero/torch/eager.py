"""Calls a wrapped function, and gives its results a place in autograd's graph."""

from typing import Any, NoReturn

import torch
from torch.autograd.forward_ad import unpack_dual

from hetero.arrays.array import Array
from hetero.runtime.support.torch_internals import retains_graph, untraced
from hetero.torch.calls import Layer, LayerCall, has_arrays, replaced, tensors_in


@untraced
def call(layer: Layer, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The function runs before `HeteroLayer` does, so with the caller's grad mode.

    A kernel then refuses a tensor that requires grad and is not an argument, such as a global one.
    """
    tensors = tensors_in(arguments, keywords)
    if not tensors and has_arrays(arguments, keywords):  # as when one layer calls another
        return layer.function(*arguments, **keywords)
    is_recording = torch.is_grad_enabled()
    wanted = [place for place, each in enumerate(tensors) if is_recording and each.requires_grad]
    if not wanted and any(unpack_dual(each).tangent is not None for each in tensors):
        _refuse_forward_mode()
    done = LayerCall(layer, arguments, keywords, tensors, wanted)
    result, outputs = done.take_results()
    if wanted:
        outputs = HeteroLayer.apply((done, outputs), *tensors)
    if isinstance(result, Array):
        return outputs[0]
    unused = iter(outputs)
    return replaced(result, Array, lambda _: next(unused))


class HeteroLayer(torch.autograd.Function):  # type: ignore[misc]
    """The node in autograd's graph for a call that has run already."""

    @staticmethod
    def forward(ctx: Any, work: tuple[LayerCall, list[torch.Tensor]], *tensors: Any) -> Any:
        ctx.call, outputs = work
        # The tape reads the tensors' own memory. Saving them makes autograd check their versions.
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    @untraced
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        saved, done = ctx.saved_tensors, ctx.call
        if not retains_graph():
            ctx.call = None  # the node lives as long as the loss does, and the tape may be large
        slopes: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        if any(each is not None for each in seeds):
            found = done.gradients(seeds)
            if torch.is_grad_enabled():
                found = HeteroGradient.apply((done.name, found), *saved, *seeds)
            for place, slope in zip(done.wanted, found, strict=True):
                slopes[1 + place] = slope
        return tuple(slopes)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        _refuse_forward_mode()


class HeteroGradient(torch.autograd.Function):  # type: ignore[misc]
    """Under `create_graph=True`, keeps gradients from passing for constants."""

    @staticmethod
    def forward(ctx: Any, work: tuple[str, list[torch.Tensor]], *causes: Any) -> Any:
        ctx.layer_name, slopes = work
        return tuple(slopes)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> NoReturn:
        raise RuntimeError(
            f"`{ctx.layer_name}` has no second derivative: hetero cannot differentiate its "
            "gradient. Detach that gradient, or use finite differences of it."
        )


def _refuse_forward_mode() -> NoReturn:
    raise RuntimeError("a wrapped function has no forward-mode derivative. Use backward().")
