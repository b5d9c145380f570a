"""How a work-item finds its place in the launch."""

import threading
from typing import Any, overload

from hetero.language.errors import Error

in_python = threading.local()  # has a `work_item` while `ht.debug` runs a kernel as plain Python


def ask_work_item(name: str, *arguments: Any) -> Any:
    """Do what a kernel function does when Python itself calls it."""
    if (work_item := getattr(in_python, "work_item", None)) is None:
        raise Error(
            f"ht.{name}() has a value only inside a kernel. Decorate the function with "
            "@ht.kernel and launch it as kernel[shape](...)."
        )
    return getattr(work_item, name)(*arguments)


@overload
def global_id() -> Any: ...
@overload
def global_id(axis: int) -> int: ...
def global_id(axis: int | None = None) -> Any:
    """Return this work-item's index: an int in a 1-D launch, and otherwise a tuple.

    With `axis`, return the index along that axis.
    """
    return ask_work_item("global_id", axis)


@overload
def global_size() -> Any: ...
@overload
def global_size(axis: int) -> int: ...
def global_size(axis: int | None = None) -> Any:
    """Return the launch's shape: an int in a 1-D launch, and otherwise a tuple.

    With `axis`, return the length of that axis.
    """
    return ask_work_item("global_size", axis)
