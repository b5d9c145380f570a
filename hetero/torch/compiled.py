"""A wrapped function as a custom operator, for `torch.compile(fullgraph=True)`.

A compiled graph must know the shapes of all results. So while Dynamo traces, the function runs once
on the real arguments. The graph may reuse the memory of any tensor, so the tape gets copies.
"""

import json
import weakref
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from hetero.arrays.array import Array
from hetero.runtime.support.torch_internals import run_while_tracing, untraced
from hetero.torch.calls import Layer, LayerCall, tensors_in

_TENSOR = object()  # stands for one among the arguments


class _TracedCall(NamedTuple):
    layer: Layer
    values: tuple[Any, ...]
    names: tuple[str, ...]  # of the last values

    def run(self, tensors: list[torch.Tensor], wanted: list[int]) -> LayerCall:
        unused = iter(tensors)
        values = [next(unused) if each is _TENSOR else each for each in self.values]
        first = len(values) - len(self.names)
        keywords = dict(zip(self.names, values[first:], strict=True))
        given = tuple(values[:first])
        return LayerCall(self.layer, given, keywords, tensors, wanted, copies=bool(wanted))


_numbers = count()
_layers: "weakref.WeakValueDictionary[str, Layer]" = weakref.WeakValueDictionary()
_traced: dict[int, _TracedCall] = {}
_awaiting_backward: dict[int, LayerCall] = {}


def register(layer: Layer) -> str:
    """A key for `call`. Dynamo takes a text as a constant, and compiles again for another."""
    _layers[key := str(next(_numbers))] = layer
    return key


def call(key: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Dynamo traces this."""
    values = [_fixed(each) for each in (*arguments, *keywords.values())]
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    description = _described(key, tuple(keywords), *values)
    is_recording = torch.is_grad_enabled()
    wanted = [place for place, each in enumerate(tensors) if is_recording and each.requires_grad]
    *outputs, _ = _forward(description, tensors, wanted)
    return outputs[0] if description.startswith("[true") else tuple(outputs)


def _fixed(value: Any) -> Any:
    """Make the graph hold only for this number or shape, which may decide those of the results."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(value, torch.Tensor):
        for length in value.shape:
            guard_scalar(length)
    return guard_scalar(value) if type(value) in (int, float) else value


@run_while_tracing
def _described(key: str, names: tuple[str, ...], *values: Any) -> str:
    """Run the function, and describe its results. The text enters the compiler's cache key."""
    layer, tensors = _layers[key], [each for each in values if isinstance(each, torch.Tensor)]
    others = tuple(_TENSOR if isinstance(each, torch.Tensor) else each for each in values)
    if tensors_in(others, {}):
        raise TypeError(f"with fullgraph=True, pass each tensor to `{layer.name}` by itself.")
    traced = _TracedCall(layer, others, names)
    result, outputs = traced.run(tensors, []).take_results()
    is_single = isinstance(result, Array)
    if not (is_single or (type(result) is tuple and all(isinstance(e, Array) for e in result))):
        raise TypeError(f"with fullgraph=True, `{layer.name}` must return only arrays.")
    _traced[number := next(_numbers)] = traced
    return json.dumps([is_single, number, str(outputs[0].device), _forms(outputs)])


def _forms(tensors: list[torch.Tensor]) -> list[list[Any]]:
    return [[str(each.dtype).removeprefix("torch."), [*each.shape]] for each in tensors]


def _as_promised(tensor: torch.Tensor) -> torch.Tensor:
    """The graph is compiled for tensors in C order, at the start of their memory."""
    if tensor.is_contiguous() and not tensor.storage_offset():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _ticket_for(done: LayerCall) -> torch.Tensor:
    """A tensor by which the backward graph finds the call. That is kept while its memory is."""
    cell = np.array(number := next(_numbers), np.int64)
    if done.wanted:
        _awaiting_backward[number] = done
        weakref.finalize(cell, _awaiting_backward.pop, number).atexit = False
    return torch.from_numpy(cell)


@untraced
def _run_forward(
    description: str, tensors: list[torch.Tensor], wanted: list[int]
) -> list[torch.Tensor]:
    _, number, _, forms = json.loads(description)
    done = _traced[number].run(tensors, wanted)
    _, outputs = done.take_results()
    if _forms(outputs) != forms:
        raise RuntimeError(
            f"`{done.name}` returned {_forms(outputs)}, but was compiled for {forms}. If its "
            "results' shapes depend on its data, leave out fullgraph=True."
        )
    return [*map(_as_promised, outputs), _ticket_for(done)]


@untraced
def _run_backward(
    ticket: torch.Tensor, seeds: list[torch.Tensor | None], description: str
) -> list[torch.Tensor]:
    if not (done := _awaiting_backward.get(int(ticket))):
        raise RuntimeError(
            "a wrapped function's tape is gone, as happens when hooks replace the saved tensors of "
            "a compiled graph. Leave out the hooks, or fullgraph=True."
        )
    return list(map(_as_promised, done.gradients(seeds)))


def _empty_like(place: str, forms: list[list[Any]]) -> list[torch.Tensor]:
    return [torch.empty(shape, dtype=getattr(torch, kind), device=place) for kind, shape in forms]


def _fake_forward(description: str, *_: Any) -> list[torch.Tensor]:
    _, _, place, forms = json.loads(description)
    return [*_empty_like(place, forms), torch.empty((), dtype=torch.int64, device="cpu")]


def _fake_backward(ticket: Any, seeds: Any, description: str) -> list[torch.Tensor]:
    return _empty_like(*json.loads(description))


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    _, tensors, ctx.wanted = inputs
    ctx.count = len(tensors)
    forms = _forms([tensors[place] for place in ctx.wanted])
    fixed = [[kind, list(map(int, shape))] for kind, shape in forms]
    ctx.description = json.dumps([str(tensors[0].device), fixed])
    ctx.save_for_backward(output[-1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, seeds: list[torch.Tensor | None]) -> tuple[Any, ...]:
    slopes = _backward(*ctx.saved_tensors, seeds[:-1], ctx.description)
    by_place = dict(zip(ctx.wanted, slopes, strict=True))
    return None, [by_place.get(place) for place in range(ctx.count)], None


# A replay of a CUDA graph would skip the Python in these operators.
_OPTIONS = {"mutates_args": (), "tags": (torch.Tag.cudagraph_unsafe,)}
_forward = torch.library.custom_op("hetero::forward", _run_forward, **_OPTIONS)
_backward = torch.library.custom_op("hetero::backward", _run_backward, **_OPTIONS)
_forward.register_fake(_fake_forward)
_backward.register_fake(_fake_backward)
_forward.register_autograd(_differentiate, setup_context=_save)
