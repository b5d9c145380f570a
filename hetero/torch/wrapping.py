"""`hetero.torch.wrap`."""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch.compiler import is_dynamo_compiling

from hetero.runtime.kernel import Kernel
from hetero.runtime.launcher import Launcher
from hetero.runtime.support.sizes import memory_limit
from hetero.runtime.support.torch_internals import needs_one_graph, traced_only_inline
from hetero.torch import compiled, eager
from hetero.torch.calls import Layer


def wrap(function: Callable[..., Any], *, memory: int | str | None = None) -> Callable[..., Any]:
    """Make a function of `ht.Array`s into one of tensors, which takes part in autograd.

    `function` returns an array or a tuple. It may write its arguments, and the tensors stay as they
    were. `memory` bounds what one call saves for its gradient, as for `ht.tape`.
    """
    if isinstance(function, Kernel | Launcher):
        raise TypeError("wrap takes a function that launches kernels and returns their results.")
    if not callable(function):
        raise TypeError(f"wrap takes a function, not {function!r}.")
    return WrappedFunction(function, memory_limit(memory))


class WrappedFunction:
    """It is an object, because Dynamo would count the traces of all closures against one limit."""

    def __init__(self, function: Callable[..., Any], memory: int | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._layer = Layer(function, memory)
        self._key = compiled.register(self._layer)

    @traced_only_inline
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() and needs_one_graph():
            return compiled.call(self._key, arguments, keywords)
        return eager.call(self._layer, arguments, keywords)

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __repr__(self) -> str:
        return f"<hetero.torch.wrap of {self._layer.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As a decorator it has taken its function's name, and so is pickled by that."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return functools.partial(wrap, memory=self._layer.most_saved), (self._layer.function,)
