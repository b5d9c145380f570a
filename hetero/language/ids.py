"""How a work-item finds its place in the launch."""

from typing import Any, overload

from hetero.language.errors import Error


def only_in_kernels(name: str) -> Error:
    """Return the error for calling one of the kernel functions from ordinary Python."""
    return Error(
        f"ht.{name}() has a value only inside a kernel. Decorate the function with "
        "@ht.kernel and launch it as kernel[shape](...)."
    )


@overload
def global_id() -> Any: ...
@overload
def global_id(axis: int) -> int: ...
def global_id(axis: int | None = None) -> Any:
    """Return this work-item's index: an int in a 1-D launch, and otherwise a tuple.

    With `axis`, return the index along that axis.
    """
    raise only_in_kernels("global_id")


@overload
def global_size() -> Any: ...
@overload
def global_size(axis: int) -> int: ...
def global_size(axis: int | None = None) -> Any:
    """Return the launch's shape: an int in a 1-D launch, and otherwise a tuple.

    With `axis`, return the length of that axis.
    """
    raise only_in_kernels("global_size")
