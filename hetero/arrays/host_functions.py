"""Runs NumPy's own functions, such as `numpy.mean`, on host copies of device arrays.

Left alone, NumPy would call an array's method of that name, which gives a result on the device.
"""

from typing import Any

import numpy as np

from hetero.runtime.memory.storage import DeviceArgument

# These read no elements.
_WITHOUT_A_COPY = frozenset((
    np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj,
    np.isrealobj, np.flip, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from,
))  # fmt: skip
_WRITING_THE_FIRST = frozenset(
    (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)
)


def call(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    plain = getattr(function, "__wrapped__", function)  # it does not ask the arrays again
    if function in _WITHOUT_A_COPY:
        return plain(*arguments, **keywords)
    written = [keywords.get("out"), *arguments[: function in _WRITING_THE_FIRST]]
    if any(isinstance(each, DeviceArgument) for each in written):
        raise TypeError(
            f"numpy.{function.__name__} works on the host, so it cannot write a ht.Array. Use "
            "hetero.numpy, or assign the result: a[...] = result."
        )
    return plain(*_on_host(arguments), **{name: _on_host(e) for name, e in keywords.items()})


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return np.asarray(value) if isinstance(value, DeviceArgument) else value
