"""One call of a wrapped function on tensors, and its gradients. Autograd plays no part here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from hetero.arrays.array import Array
from hetero.gradients.tape import Tape, gradients
from hetero.language.errors import DeviceError, Error
from hetero.runtime.arguments.flattening import map_leaves
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import scope
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.support import display
from hetero.runtime.support.torch_internals import version_of
from hetero.torch import memory
from hetero.torch.streams import TorchStream, current_stream

_ATOMS = frozenset((int, float, bool, str, type(None)))


class Layer:
    """A wrapped function, and what has been learnt from its calls."""

    def __init__(self, function: Callable[..., Any], most_saved: int | None) -> None:
        self.function, self.most_saved = function, most_saved
        self.name = getattr(function, "__name__", type(function).__name__)
        self.written: set[int] = set()  # the places of the tensors that it has written to


class LayerCall:
    """Runs the function. `wanted` has the places in `tensors` of those that need a gradient.

    The tape reads the tensors' own memory, so they must not change, unless it `copies` them.
    """

    def __init__(
        self,
        layer: Layer,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        tensors: Sequence[torch.Tensor],
        wanted: Sequence[int],
        *,
        copies: bool = False,
    ) -> None:
        refuse_in_capture("a call on tensors", "Pass ht.Arrays.")
        if scope.tape:
            raise Error(f"`{layer.name}` got tensors, which a tape cannot follow. Pass ht.Arrays.")
        self.name, self.wanted = layer.name, wanted
        # Hooks on saved tensors turn off autograd's own check of these.
        self._versions = [(e.detach(), version_of(e)) for e in tensors if wanted and not copies]
        self._place = _place_of(tensors, layer.name)
        self._tape = Tape(layer.most_saved) if wanted else None
        with current_stream(self._place) as stream:
            lent = [
                memory.lent(each, stream, place in wanted, copies or place in layer.written)
                for place, each in enumerate(tensors)
            ]
            self._storages: list[Any] = [each.storage for each in lent]
            self._inputs = [Array(lent[place]) for place in wanted]
            try:
                arguments, keywords = _with_arrays(arguments, keywords, map(Array, lent))
                with self._tape or nullcontext():
                    result = layer.function(*arguments, **keywords)
                    regions = memory.separate(_arrays_in(result, layer.name), stream)
            finally:
                self._take_back(stream)
            layer.written.update(k for k, each in enumerate(self._storages) if each.has_moved)
            self._outputs = list(map(Array, regions))
            outputs = memory.handed_over(regions, stream)
        for region, output in zip(regions, outputs, strict=True):
            memory.mark_exported(region.storage, output, stream)
        self._results = [(result, outputs)]

    def take_results(self) -> tuple[Any, list[torch.Tensor]]:
        """What the function returned, and a tensor for each array in that.

        The call forgets them. Their node in the graph holds it, so they would never be freed.
        """
        return self._results.pop()

    def _take_back(self, stream: TorchStream) -> None:
        """End the function's use of the tensors, which PyTorch may write from now on."""
        for storage in self._storages:
            storage.views = None
        deferred.compute_readers(scope.pending, self._storages)
        stream.state.order((), self._storages)

    def gradients(self, seeds: Sequence[torch.Tensor | None]) -> list[torch.Tensor]:
        """A gradient for each wanted tensor, given one or None for each result."""
        assert self._tape
        if any(version_of(tensor) != version for tensor, version in self._versions):
            raise RuntimeError(
                f"an argument of `{self.name}` has been modified by an inplace operation since the "
                "call, and the gradient needs it. Pass a clone() of it."
            )
        if not all(each.is_in_place() for each in self._storages):
            raise RuntimeError(f"an argument of `{self.name}` has lost its memory since the call.")
        with current_stream(self._place) as stream:
            outputs = [e for e, seed in zip(self._outputs, seeds, strict=True) if seed is not None]
            given = [memory.lent(seed, stream) for seed in seeds if seed is not None]
            try:
                slopes = gradients(self._tape, outputs, list(map(Array, given)), self._inputs)
            finally:
                for each in given:
                    each.storage.views = None  # a cycle would keep the seed's memory for longer
            return memory.handed_over(memory.separate(slopes, stream), stream)


def _place_of(tensors: Sequence[torch.Tensor], name: str) -> torch.device:
    place = tensors[0].device if tensors else torch.get_default_device()
    for each in tensors:
        if each.device != place:
            raise DeviceError(
                f"`{name}` got tensors on {place} and on {each.device}. Move them with .to(device)."
            )
    return place


def tensors_in(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[torch.Tensor]:
    return _found(torch.Tensor, (*arguments, *keywords.values()) if keywords else arguments)


def has_arrays(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    return bool(_found(Array, (*arguments, *keywords.values())))


def _arrays_in(result: Any, name: str) -> list[Array]:
    if arrays := _found(Array, (result,)):
        return arrays
    raise TypeError(
        f"`{name}` returned {display.kind_of(result)}, with no ht.Array. Its arguments are never "
        "changed for its caller, so return the arrays that it computes."
    )


def _found(kind: type, values: tuple[Any, ...]) -> list[Any]:
    found: list[Any] = []

    def note(value: Any) -> Any:
        found.append(value)
        return value

    for value in values:
        if isinstance(value, kind):
            found.append(value)
        else:
            replaced(value, kind, note)
    return found


def _with_arrays(
    arguments: tuple[Any, ...], keywords: dict[str, Any], unused: Iterator[Array]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def take(_: object) -> Array:
        return next(unused)

    given = tuple([replaced(each, torch.Tensor, take) for each in arguments])
    return given, replaced(keywords, torch.Tensor, take) if keywords else keywords


def replaced(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to all of that kind, at any depth in tuples, lists, dicts and dataclasses."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in _ATOMS:
        return value
    if isinstance(value, dict):
        items = {key: replaced(each, kind, change) for key, each in value.items()}
        return value if all(items[key] is each for key, each in value.items()) else items
    is_changed = (kind, dict)
    return map_leaves(
        lambda e: replaced(e, kind, change) if isinstance(e, is_changed) else e, value
    )
