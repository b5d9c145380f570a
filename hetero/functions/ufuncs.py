"""NumPy's ufuncs on device arrays. NumPy itself says which types each one computes in."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hetero.arrays.array import Array
from hetero.expressions.nodes import apply, broadcast, lent, overwrite
from hetero.expressions.operations import Dtype, ElementFormula, element_formula, spelling
from hetero.functions import conversion, indexing, reducing
from hetero.functions.conversion import NUMBERS, PYTHON_NUMBERS
from hetero.runtime.device.devices import Device
from hetero.runtime.memory.storage import Region, contents_of

# As in NumPy, these powers of floats are computed in other ways.
_POWERS = {2: "np.square({0})", 0.5: "np.sqrt({0})", -1: "np.reciprocal({0})"}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


class _UfuncLoop(NamedTuple):
    """How a ufunc is applied to operands of certain types."""

    formulas: list[ElementFormula]  # one for each result
    converters: list[tuple[int, Callable[[Any], Any]]]  # for the numbers, by their places


class Ufunc:
    """Like NumPy's ufunc of the same name, on device arrays."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc, self.__name__ = ufunc, ufunc.__name__
        self.nin, self.nout, self.identity = ufunc.nin, ufunc.nout, ufunc.identity
        self._loops: dict[tuple[Any, ...], _UfuncLoop] = {}

    def __repr__(self) -> str:
        return f"<hetero ufunc {self.__name__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ufunc_for, (self._ufunc,)

    def __call__(
        self,
        *arguments: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
    ) -> Any:
        if len(arguments) == self.nin and out is None and where is True and dtype is None:
            return self.of(*arguments)
        inputs, outputs = arguments[: self.nin], arguments[self.nin :]
        if len(inputs) < self.nin or len(outputs) > self.nout or (outputs and out is not None):
            raise TypeError(f"{self.__name__} takes {self.nin} operands, and then its outputs.")
        outputs = outputs or (out if isinstance(out, tuple) else (out,))
        outputs = [None if e is None else conversion.destination(e) for e in outputs]  # type: ignore[assignment]
        device = conversion.device_among([*inputs, *outputs])
        if self.nout > 1:  # each result is live, so storing one leaves the other's operands intact
            pairs = zip(self._computed(inputs, dtype, device), [*outputs, None], strict=False)
            return tuple(_delivered(result, to, where, casting) for result, to in pairs)
        result = self._computed(_all_lent(inputs, outputs[0]), dtype, device)
        return _delivered(result, outputs[0], where, casting)

    def _computed(self, inputs: Any, dtype: Any, device: Device) -> Any:
        given = [
            each
            if type(each) in NUMBERS or type(each) is Array
            else conversion.asarray(each, device=device)
            for each in inputs
        ]
        wanted = None if dtype is None else conversion.chosen(dtype, None, device)
        with device:
            return self.of(*given) if wanted is None else self._applied(given, wanted)

    def of(self, *given: Any) -> Any:
        """The quick way in, for a call with no options."""
        operands, key, device = [], [], None
        for each in given:
            if type(each) is Array:
                each = contents_of(each)
                key.append(each.dtype)
                device = each.device
            else:
                key.append(type(each))
            operands.append(each)
        loop = self._loops.get((device, *key))
        if loop is None:
            return self._applied(conversion.operands(*given))
        try:
            for place, convert in loop.converters:
                operands[place] = convert(operands[place])
        except OverflowError:
            return self._applied(given)
        return apply(loop.formulas[0], operands)

    def _applied(self, given: Any, dtype: Dtype | None = None) -> Any:
        device = conversion.device_among(given)
        kinds = [each.dtype if type(each) is Array else type(each) for each in given]
        types = self._types(kinds, dtype, device)
        if self._ufunc in _COMPARISONS and any(map(_is_beyond, given, types)):
            beyond = [
                math.copysign(math.inf, (e > 0) - 0.5) if type(e) is int else e for e in given
            ]
            return self._applied(beyond, None)
        casts = [f"{spelling(each)}({{{place}}})" for place, each in enumerate(types[: self.nin])]
        call = self._call(casts, given, types)
        templates = [call] if self.nout == 1 else [f"{call}[{k}]" for k in range(self.nout)]
        loop = _UfuncLoop(
            [
                element_formula(*each, self.nin)
                for each in zip(templates, types[self.nin :], strict=True)
            ],
            [
                (place, convert)
                for place, kind in enumerate(kinds)
                if isinstance(kind, type) and (convert := conversion.converter(kind, types[place]))
            ],
        )
        # What a power of a number compiles to depends on that number.
        is_special = self._ufunc is np.power and type(given[1]) is not Array
        if dtype is None and self.nout == 1 and not is_special and Array in map(type, given):
            self._loops[device, *kinds] = loop
        operands = [contents_of(each) if type(each) is Array else each for each in given]
        for place, convert in loop.converters:
            operands[place] = convert(operands[place])
        results = tuple(apply(each, operands, None, device) for each in loop.formulas)
        return results if self.nout > 1 else results[0]

    def _types(self, kinds: list[Any], dtype: Dtype | None, device: Device) -> tuple[Dtype, ...]:
        """The types of the operands and the results, as NumPy chooses them."""
        key = (*(e if e in PYTHON_NUMBERS and e is not bool else np.dtype(e) for e in kinds),)
        if any(isinstance(each, np.dtype) and each.names for each in key):
            raise TypeError(f"{self.__name__} does not take records. Pass a field: a['x'].")
        if self._ufunc in _COMPARISONS and not any(isinstance(each, np.dtype) for each in key):
            key = tuple(map(np.dtype, key))
        given, wanted = (*key, *[None] * self.nout), (*[None] * self.nin, *[dtype] * self.nout)
        options: dict[str, Any] = {} if dtype is None else {"signature": wanted}
        types = self._ufunc.resolve_dtypes(given, **options)
        return tuple(conversion.usable(each, device) for each in types)

    def _call(self, casts: list[str], given: Any, types: tuple[Dtype, ...]) -> str:
        if self._ufunc is np.power and type(given[1]) is not Array:
            if types[-1].kind in "iu" and given[1] < 0:
                raise ValueError("Integers to negative integer powers are not allowed.")
            if given[1] in _POWERS and (types[-1].kind in "fc" or given[1] == 2):
                return _POWERS[given[1]].format(casts[0])
        return f"np.{self.__name__}({', '.join(casts)})"

    def in_place(self, first: Array, second: Any) -> Array:
        """Do `first += second`, or its like."""
        own = contents_of(first)
        result = self.of(first, lent(second, own if type(own) is Region else None))
        if (made := contents_of(result)).shape == own.shape and made.dtype == own.dtype:
            overwrite(first, result)
            return first
        return _delivered(result, first, True, "same_kind")

    def outer(self, first: Any, second: Any, /, **options: Any) -> Any:
        first, second = conversion.arrays(first, second)
        axes = (*range(first.ndim), *[None] * second.ndim)
        return self(conversion.rearranged(first, axes), second, **options)

    def reduce(
        self,
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        result = reducing.reduced(self._ufunc, array, axis, dtype, keepdims, initial, where)
        return conversion.delivered(result, out)

    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Array:
        return conversion.delivered(reducing.accumulated(self._ufunc, array, axis, dtype), out)

    def at(self, a: Array, indices: Any, b: Any, /) -> None:
        indexing.update(conversion.destination(a), indices, b, self.__name__)


def _is_beyond(value: Any, dtype: Dtype) -> bool:
    """Whether it is a Python int that an integer type cannot hold. Comparisons allow that."""
    is_integer = type(value) is int and dtype.kind in "iu"
    return is_integer and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _all_lent(inputs: Any, out: Array | None) -> list[Any]:
    if out is None:
        return list(inputs)
    return [each if each is out else lent(each, contents_of(out).computed()) for each in inputs]


def _delivered(result: Array, out: Array | None, where: Any, casting: Any) -> Array:
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"the result is {result.dtype}, and cannot be cast to {out.dtype} by the rule "
            f"{casting!r}. Convert it with .astype(...), or write a = a + b."
        )
    if broadcast(result.shape, out.shape) != out.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}.")
    out[...] = result if where is True else indexing.selected(where, lent(result), out, out.dtype)
    return out


_UFUNCS = {
    each: Ufunc(each)
    for each in vars(np).values()
    if isinstance(each, np.ufunc) and not each.signature and each is not np.isnat
}


def ufunc_for(ufunc: np.ufunc) -> Ufunc:
    if ufunc not in _UFUNCS:
        raise TypeError(f"the ufunc {ufunc.__name__} cannot run on a device. Pass it a .numpy().")
    return _UFUNCS[ufunc]


BY_NAME = {
    name: _UFUNCS[e] for name, e in vars(np).items() if isinstance(e, np.ufunc) and e in _UFUNCS
}
