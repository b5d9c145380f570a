"""All that hetero needs of PyTorch's private names. Most of it concerns Dynamo, the tracer of
`torch.compile`. PyTorch is never imported here.

Dynamo would follow a launch into the compiler, and fail there. `torch.compiler.disable` prevents
that, but it needs PyTorch to be imported, and it slows every call. The marks that are set here cost
a call nothing.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_DYNAMO = "torch._dynamo"
_unmarked: set[CodeType] = set()


def version_of(tensor: Any) -> int:
    """A number that grows with each write to a tensor, or to a view of it."""
    return 0 if tensor.is_inference() else int(tensor._version)


def untraced(function: Function) -> Function:
    """Under `torch.compile`, end the graph at a call of `function`, and run that untraced."""
    vars(function)["_torchdynamo_disable"] = True  # Dynamo does not inline it into its caller
    return traced_only_inline(function)


def traced_only_inline(function: Function) -> Function:
    """Dynamo may trace `function` as a part of its caller. If it cannot, that runs untraced."""
    _unmarked.add(function.__code__)
    if _DYNAMO in sys.modules:
        _mark_code()
    return function


def run_while_tracing(function: Function) -> Function:
    """Like `torch.compiler.assume_constant_result`, which takes a second to import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@run_while_tracing
def needs_one_graph() -> bool:
    """Whether the trace that is in progress was asked for with `fullgraph=True`."""
    tracer = sys.modules[f"{_DYNAMO}.symbolic_convert"].InstructionTranslator.current_tx()
    return bool(tracer.one_graph)


def retains_graph() -> bool:
    """Whether the backward pass that is in progress was asked for with `retain_graph=True`."""
    return bool(sys.modules["torch"]._C._autograd._get_current_graph_task_keep_graph())


def _mark_code() -> None:
    """Make Dynamo skip the frames of these functions, and of everything that they call."""
    with suppress(KeyError, AttributeError):  # another version of PyTorch must still be importable
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        while _unmarked:
            frames.set_code_exec_strategy(_unmarked.pop(), skip)


class _DynamoWatcher:
    """A finder of modules that finds none. It only notices that Dynamo is about to be imported."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == _DYNAMO:
            _mark_code()


sys.meta_path.insert(0, _DynamoWatcher())
