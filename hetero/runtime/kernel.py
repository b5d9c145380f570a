"""The `@ht.kernel` decorator."""

import functools
import inspect
import math
import pickle
import pkgutil
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, NoReturn, SupportsIndex, overload

import numpy as np

from hetero.compiler.frontend import source
from hetero.compiler.signature import PRECISIONS
from hetero.language.errors import NUMBA_HINT
from hetero.runtime.dtypes import shape_of
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.resizing_stubs import Resizings
from hetero.runtime.launcher import Launcher
from hetero.runtime.support import hints
from hetero.runtime.support.torch_internals import untraced

MOST_AXES = 8
_MOST_WORK_ITEMS = 2**62  # threads count work-items in int64, and go a little past the last
_MOST_SHAPES = 256
_INTS = frozenset((int, np.int64, np.int32))

ShapeLike = SupportsIndex | Sequence[SupportsIndex]


class Kernel:
    """A function that runs once for each index of a shape: `kernel[shape](*arguments)`."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function)
        source.remember(definition.function)
        self._definition = definition
        self._launchers: dict[Any, Launcher] = {}
        self._resizings = Resizings()

    @untraced
    def __getitem__(self, shape: Any) -> Launcher:
        try:
            # Check the type first, since 3.0 equals 3 and would find the launcher for 3.
            if (
                type(shape) is int
                or type(sum(shape) if isinstance(shape, tuple) else shape) in _INTS
            ):
                return self._launchers[shape]
        except (KeyError, TypeError):
            pass
        if isinstance(shape, tuple) and any(isinstance(each, tuple) for each in shape):
            raise TypeError(f"`{self.__name__}` cannot be launched with {shape}. {NUMBA_HINT}")
        lengths = shape_of(shape, f"the shape of a launch of `{self.__name__}`")
        if len(lengths) > MOST_AXES:
            raise ValueError(
                f"a launch has at most {MOST_AXES} axes, not {len(lengths)}. Merge some."
            )
        if math.prod(lengths) > _MOST_WORK_ITEMS:
            raise ValueError(
                f"a launch has at most 2**62 work-items, and shape {lengths} has "
                f"{math.prod(lengths):.3g}. Check the shape, or launch it in parts."
            )
        if len(self._launchers) >= _MOST_SHAPES:
            self._launchers = {}
        key = lengths if isinstance(shape, tuple | list) else lengths[0]
        return self._launchers.setdefault(key, Launcher(self._definition, lengths, self._resizings))

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        hint = hints.METHOD if "self" in self._definition.parameters.parameters else NUMBA_HINT
        raise TypeError(f"a kernel is launched with a shape: {self.__name__}[shape](...). {hint}")

    # Without this, `for x in kernel` would call `__getitem__` with 0, 1, 2 and so on for ever.
    __iter__ = None

    def __repr__(self) -> str:
        return f"<hetero kernel {self.__qualname__}{self._definition.parameters}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle it by name if another process can import it, and otherwise with its source."""
        if (
            self.__module__ != "__main__"
            and _find(f"{self.__module__}:{self.__qualname__}") is self
        ):
            return self.__qualname__
        import cloudpickle

        definition = self._definition
        options = {
            "group": definition.group,
            "precision": definition.precision,
            "checked": definition.checked,
        }
        return _restore, (
            cloudpickle.dumps(definition.function),
            source.remember(definition.function),
            options,
        )


hints.add_to(Kernel, "a kernel", hints.OF_KERNEL)


def new_launcher(kernel: Kernel, shape: tuple[int, ...]) -> Launcher:
    """Like `kernel[shape]`, but with stubs of its own, which no other caller can crowd out."""
    return Launcher(kernel._definition, shape, kernel._resizings)


def _find(name: str) -> object:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        return None


def _restore(function: bytes, texts: dict[str, list[str]], options: dict[str, Any]) -> Kernel:
    """Unpickle a kernel. Saved pickles name this function, so it must not move."""
    unpickled = pickle.loads(function)
    try:
        source.adopt(unpickled, texts)
        if any(texts.values()):
            source.definition(unpickled)
    except (LookupError, ValueError):  # `dis` fails on another Python's bytecode
        raise pickle.UnpicklingError(
            f"kernel `{unpickled.__name__}` does not match the source that was saved with it, as "
            "happens when another version of Python saved it. Load it with that version, or "
            "define it in a module that can be imported."
        ) from None
    return kernel(**options)(unpickled)


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *, group: ShapeLike | None = None, precision: str = "standard", checked: bool = True
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Any = None,
    /,
    *,
    group: ShapeLike | None = None,
    precision: str = "standard",
    checked: bool = True,
) -> Any:
    """Make a function a kernel. It is compiled at its first launch with each set of types.

    `group` fixes the shape of a group of work-items. `precision` is "standard",
    "exact" (NumPy's bits for + - * / and sqrt) or "fast" (may reorder and approximate).
    `checked=False` leaves out the checks of indices, overflow and `assert`.
    """
    if precision not in PRECISIONS:
        raise ValueError(
            f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}."
        )
    if checked not in (True, False):
        raise TypeError(f"checked must be True or False, not {checked!r}.")
    sides = None if group is None else shape_of(group, "group")
    if sides is not None and (0 in sides or not 1 <= len(sides) <= MOST_AXES):
        raise ValueError(f"group needs 1 to {MOST_AXES} sides of at least 1, not {group!r}.")

    def decorate(function: Any) -> Kernel:
        if isinstance(function, MethodType | classmethod):
            raise TypeError(f"`{function.__name__}` is a method. {hints.METHOD}")
        if isinstance(function, staticmethod):
            raise TypeError("write @staticmethod above @ht.kernel, not below it.")
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"@ht.kernel goes directly on a plain Python function, not on {function!r}. "
                "Options go by name, as in @ht.kernel(group=64)."
            )
        if function.__code__.co_flags & inspect.CO_VARKEYWORDS:
            raise TypeError(
                f"kernel `{function.__name__}` takes **keywords. Name each parameter instead."
            )
        return Kernel(Definition(function, sides, precision, bool(checked)))

    return decorate if function is None else decorate(function)
