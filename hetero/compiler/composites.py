"""Takes apart the Python objects that a kernel can be given, and puts them together again.

They are tuples, named tuples, lists, sets, dataclasses, bound methods and `functools.partial`.
"""

import copy
import dataclasses
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

Contents = tuple[tuple[Any, ...], tuple[str, ...]]  # the items, and the names of the last ones


def contents(value: Any) -> Contents | None:
    """Return what an object is made of, or None if it is not of those kinds."""
    if isinstance(value, tuple):
        return value, getattr(value, "_fields", ())
    if isinstance(value, list | set | frozenset):
        return tuple(value), ()
    if is_instance(value):
        # `__post_init__` may have added attributes that are not fields.
        declared = (each.name for each in dataclasses.fields(value) if hasattr(value, each.name))
        names = tuple(dict.fromkeys([*declared, *getattr(value, "__dict__", ())]))
        return tuple(getattr(value, name) for name in names), names
    if isinstance(value, partial):
        return (value.func, *value.args, *value.keywords.values()), tuple(value.keywords)
    if isinstance(value, MethodType) and contents(value.__self__):
        return (value.__func__, value.__self__), ()
    return None


def reader_for(sample: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Return a quick function that gives the items of an object of this class.

    It gives () for one whose items have other names.
    """
    _, names = contents(sample) or ((), ())
    if is_instance(sample) and tuple(getattr(sample, "__dict__", ())) == names:
        return lambda value: (
            tuple(found.values()) if tuple(found := value.__dict__) == names else ()
        )

    def read(value: Any) -> tuple[Any, ...]:
        found = contents(value)
        return found[0] if found and found[1] == names else ()

    return read


def item_names(name: str, count: int, fields: Sequence[str]) -> list[str]:
    """Return what messages call the items of the object `name`."""
    places = range(count - len(fields))
    return [*(f"{name}[{each}]" for each in places), *(f"{name}.{each}" for each in fields)]


def with_items(value: Any, items: Sequence[Any], names: Sequence[str]) -> Any:
    """Return an object like `value`, made of these items. No constructor of the user's is run."""
    first = len(items) - len(names)
    named = dict(zip(names, items[first:], strict=True))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), items) if names else tuple(items)
    if isinstance(value, partial):
        return partial(items[0], *items[1:first], **named)
    if isinstance(value, MethodType):
        return MethodType(items[0], items[1])
    if not is_instance(value):
        return list(items)
    twin = copy.copy(value)
    for name, item in named.items():
        object.__setattr__(twin, name, item)
    return twin


def is_instance(value: object) -> bool:
    """Whether it is an object of a dataclass. A Zarr array is one, but stands for an array."""
    is_object = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_object and not any(
        each.__module__.startswith("zarr.") for each in type(value).__mro__
    )


def numbas_function(value: object) -> FunctionType | None:
    """Return the Python function behind a helper that numba has decorated, if this is one."""
    is_numbas = type(value).__module__.partition(".")[0] in ("numba", "numba_cuda")
    function = getattr(value, "py_func", None) if is_numbas else None
    return function if isinstance(function, FunctionType) else None


def is_jitable(function: FunctionType) -> bool:
    """Return whether it is under numba's `register_jitable`, which leaves a function as it is."""
    templates = sys.modules.get("numba.core.typing.templates")
    return bool(templates) and any(
        each is function
        for each, _ in templates.builtin_registry.globals  # type: ignore[union-attr]
    )


# By id, the modules and functions of `hetero.numpy`. In a kernel each stands for NumPy's own.
STAND_INS: dict[int, object] = {}


def original(value: object) -> Any:
    return STAND_INS.get(id(value), value)
