"""Matches keywords and defaults to a function's parameters, far quicker than `inspect` does."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

Binder = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]


def no_binder(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    return None


def binder_for(function: FunctionType) -> Binder:
    """A function that gives one value for each parameter.

    It gives None if the arguments do not fit, or if `function` has been changed since.
    """
    code, defaults, named = function.__code__, function.__defaults__, function.__kwdefaults__
    echo = FunctionType(_echo(code), {}, None, defaults)
    echo.__kwdefaults__ = named

    def bind(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        is_same = function.__code__ is code and function.__defaults__ is defaults
        try:
            if is_same and function.__kwdefaults__ is named:
                return echo(*arguments, **keywords)
        except TypeError:
            pass
        return None

    return bind


@lru_cache(maxsize=256)
def _echo(code: CodeType) -> CodeType:
    """The code of a function that has the same parameters, and returns their values."""
    cells = tuple(CellType() for _ in code.co_freevars)
    signature = inspect.signature(FunctionType(code, {}, None, None, cells))
    values = "".join(f"{name}, " for name in signature.parameters)
    echo: FunctionType = eval(f"lambda {str(signature)[1:-1]}: ({values})")
    return echo.__code__
