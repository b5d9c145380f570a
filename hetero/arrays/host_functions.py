"""Runs NumPy's own functions, such as `numpy.mean`, on host copies of device arrays.

Left alone, NumPy would call an array's method of that name, which gives a result on the device.
"""

from typing import Any

import numpy as np

from hetero.primitives import copying
from hetero.runtime.device.devices import scope
from hetero.runtime.launch.interceptors import refuse_in_tape
from hetero.runtime.memory.storage import DeviceArgument, Region, region_of

# These read no elements.
_WITHOUT_A_COPY = frozenset((
    np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj,
    np.isrealobj, np.flip, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from,
))  # fmt: skip
_MAKING_CONSTANTS = frozenset((np.zeros_like, np.ones_like, np.empty_like))
_BOOL = np.dtype(bool)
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
    copied: list[Region] = []
    given = {name: _on_host(each, copied) for name, each in keywords.items()}
    result = plain(*_on_host(arguments, copied), **given)
    for region in (
        copied if scope.tape and function not in _MAKING_CONSTANTS and _has_floats(result) else ()
    ):
        refuse_in_tape(f"numpy.{function.__name__}, which works on the host,", region)
    return result


def _on_host(value: Any, copied: list[Region]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_on_host(each, copied) for each in value)
    if not isinstance(value, DeviceArgument):
        return value
    copied.append(region_of(value))
    return copying.to_host(copied[-1])


def _has_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_has_floats, result))
    return isinstance(result, float | complex) or getattr(result, "dtype", _BOOL).kind not in "biu"
