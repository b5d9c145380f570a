"""Writes an expression's loops as an ordinary kernel, and notes its launch.

Neighbouring axes become one where every array allows it. Each array is passed as a view that has
only the axes along which it moves. So `(a * b).sum(axis=1) / 2`, for a matrix and a vector, gives:

    def expression_multiply_reduce_add_divide(v4, x0, x1, x2):
        i0 = global_id()
        v1 = np.float64(0)
        for i1 in range(x1.shape[1]):
            v2 = x1[i0, i1]
            v3 = x2[i1]
            ...
        x0[i0] = v0

The text has no sizes and no values in it, so many launches share one kernel.
"""

import hashlib
import linecache
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hetero.compiler.directives import Directives
from hetero.expressions import routines
from hetero.expressions.operations import AxisReduction, spelling
from hetero.language import atomics
from hetero.language.ids import global_id
from hetero.primitives.geometry import SharedAxis, merged
from hetero.primitives.recipes import Recipe
from hetero.runtime.device.devices import state_of
from hetero.runtime.jit.sources import DirectedFunction
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.kernel import MOST_AXES, Kernel

# A sum of a few hundred elements already gains from SIMD lanes, or from a team of threads.
_DIRECTIVES = Directives(has_users_ids=False, eagerness=256)
_STARTS = {"add": "0", "multiply": "1", "bitwise_or": "0", "bitwise_xor": "0", "gcd": "0"}
# A call of a function, and the running total that it is given if it makes a reduction.
_CALL = re.compile(r"\b(?:np|routines|atomics)\.(\w+)\((v\d+_,)?")
_MOST_NAMED = 5


@dataclass(eq=False)
class LoopAxis:
    length: int


@dataclass(eq=False)
class ElementAccess:
    """A load into `name`, or a store. With no array, `name` gets the offset itself."""

    array: Any
    strides: dict[LoopAxis, int]
    name: str
    stored: str = ""


@dataclass(eq=False)
class LoopNest:
    axes: list[LoopAxis]
    body: "list[str | ElementAccess | LoopNest]" = field(default_factory=list)
    keeps_order: bool = False


class _Counter(NamedTuple):
    name: str
    length: int
    strides: tuple[int, ...]  # for each access


def statements_of(reduction: AxisReduction, total: str, term: str) -> tuple[str, str, str]:
    """The statements before a reduction's loop, in it, and after it."""
    held = spelling(reduction.held)
    return (
        f"{total}_ = {held}({_start_of(reduction)})",
        f"{total}_ = np.{reduction.ufunc}({total}_, {held}({term}))",
        f"{total} = {spelling(reduction.dtype)}({total}_)",
    )


def _start_of(reduction: AxisReduction) -> str:
    name, dtype = reduction.ufunc, reduction.held
    if name in _STARTS:
        return _STARTS[name]
    if name == "bitwise_and":
        return str(~dtype.type(0))
    is_least = name in ("maximum", "fmax")
    if dtype.kind in "biu":
        return str(
            (np.iinfo(dtype).min, np.iinfo(dtype).max)[not is_least]
            if dtype.kind != "b"
            else not is_least
        )
    start = "np.nan" if name.startswith("f") else "-np.inf" if is_least else "np.inf"
    return f"complex({start}, {start})" if dtype.kind == "c" else start


def note_launch(
    recipe: Recipe, nests: list[LoopNest], accesses: list[ElementAccess], passed: dict[str, Any]
) -> None:
    """The first nest is the launch itself. `passed` has the other arguments, by name."""
    writer = _KernelWriter(nests, accesses, passed)
    text = writer.text()
    # A float atomic has no order, and is far quicker if it need not round exactly.
    is_exact = state_of(recipe.device).properties.supports_exact and "atomic_" not in text
    kernel = _kernel(text, "exact" if is_exact else "standard")
    recipe.launch(kernel, writer.shape, *writer.arguments.values())


class _KernelWriter:
    def __init__(
        self, nests: list[LoopNest], accesses: list[ElementAccess], passed: dict[str, Any]
    ) -> None:
        self._launch, self.arguments = nests[0], dict(passed)
        self._counters: dict[LoopNest, list[_Counter]] = {}
        every: list[_Counter] = []
        for nest in nests:
            axes = [
                SharedAxis(axis.length, tuple(each.strides.get(axis, 0) for each in accesses))
                for axis in nest.axes
            ]
            if nest is not self._launch and not nest.keeps_order:
                axes.sort(key=lambda axis: -sum(map(abs, axis.strides)))
            elif nest is self._launch and accesses and accesses[0].stored:
                axes.sort(key=lambda axis: -abs(axis.strides[0]))
            own = [_Counter(f"i{len(every) + k}", *each) for k, each in enumerate(merged(axes))]
            self._counters[nest] = own
            every += own
        self._bounds: dict[str, str] = {}
        self._elements = {each: self._element(each, k, every) for k, each in enumerate(accesses)}
        lengths = [each.length for each in self._counters[self._launch]] or [1]
        self.shape = (math.prod(lengths[: 1 - MOST_AXES] or [0]), *lengths[1 - MOST_AXES :])
        self.shape = self.shape[not self.shape[0] :]

    def _element(self, access: ElementAccess, place: int, counters: list[_Counter]) -> str:
        moving = [each for each in counters if each.strides[place]]
        strides = tuple(each.strides[place] for each in moving)
        if access.array is None:
            terms = zip(moving, strides, strict=True)
            steps = (
                e.name if step == 1 else f"{e.name} * {self._number(step)}" for e, step in terms
            )
            return " + ".join(steps) or "0"
        name, shape = f"x{place}", tuple(each.length for each in moving)
        self.arguments[name] = access.array.like(access.array.dtype, shape, strides)
        for axis, each in enumerate(moving):
            self._bounds.setdefault(each.name, f"{name}.shape[{axis}]")
        return f"{name}[{', '.join(each.name for each in moving) or '()'}]"

    def _number(self, value: int) -> str:
        self.arguments[name := f"n{len(self.arguments)}"] = value
        return name

    def _bound(self, counter: _Counter) -> str:
        return self._bounds.get(counter.name) or self._number(counter.length)

    def text(self) -> str:
        lines = [*self._ids(), *self._lines(self._launch)]
        return (
            "\n    ".join([f"def {_name_for(lines)}({', '.join(self.arguments)}):", *lines]) + "\n"
        )

    def _ids(self) -> Iterator[str]:
        """If there are more counters than a launch has axes, the first ones share an axis."""
        counters = self._counters[self._launch]
        sharing = len(counters) - len(self.shape)
        if counters:
            yield f"{', '.join(each.name for each in counters[sharing:])} = global_id()"
        for place in range(sharing, 0, -1):
            outer, inner = counters[place - 1], counters[place]
            yield f"{outer.name}, {inner.name} = divmod({inner.name}, {self._bound(inner)})"

    def _lines(self, nest: LoopNest) -> Iterator[str]:
        for each in nest.body:
            if isinstance(each, LoopNest):
                counters = self._counters[each]
                for depth, counter in enumerate(counters):
                    yield f"{'    ' * depth}for {counter.name} in range({self._bound(counter)}):"
                yield from ("    " * len(counters) + line for line in self._lines(each))
            elif isinstance(each, ElementAccess):
                element = self._elements[each]
                yield f"{element} = {each.stored}" if each.stored else f"{each.name} = {element}"
            else:
                yield each


def _name_for(lines: list[str]) -> str:
    """A name that tells this kernel from others in a profile: the functions that it calls."""
    found = (each for line in lines for each in _CALL.findall(line))
    words = (f"reduce_{name}" if total else name for name, total in found)
    chosen = dict.fromkeys(each for each in words if each not in np.sctypeDict)
    return "_".join(["expression", *list(chosen)[:_MOST_NAMED]])


@lru_cache(maxsize=1024)
def _kernel(text: str, precision: str) -> Kernel:
    filename = f"<hetero expression {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace = {
        "__name__": __name__,
        "np": np,
        "bfloat16": getattr(sys.modules.get("ml_dtypes"), "bfloat16", None),
        "routines": routines,
        "global_id": global_id,
        "atomics": atomics,
    }
    exec(compile(text, filename, "exec"), namespace)
    source = DirectedFunction(namespace[text[len("def ") : text.index("(")]], _DIRECTIVES)
    return Kernel(Definition(source, None, precision, checked=False))
