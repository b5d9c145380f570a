"""Keeps Dynamo, the tracer of `torch.compile`, out of hetero's functions.

Dynamo would follow a launch into the compiler, and fail there. `torch.compiler.disable` prevents
that, but it needs PyTorch to be imported, and it slows every call. The marks that are set here cost
a call nothing. They have no public interface, so this is the one file with PyTorch's private names.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_DYNAMO = "torch._dynamo"
_unmarked: list[CodeType] = []


def untraced(function: Function) -> Function:
    """Under `torch.compile`, end the graph at a call of `function`, and run that untraced."""
    vars(function)["_torchdynamo_disable"] = True  # Dynamo does not inline it into its caller
    _unmarked.append(function.__code__)
    if _DYNAMO in sys.modules:
        _mark_code()
    return function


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
