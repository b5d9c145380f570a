"""NumPy's ufuncs on device arrays. NumPy itself says which types each one computes in."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hetero.arrays.array import Array
from hetero.expressions import conversion
from hetero.expressions.building import apply, broadcast, lent, overwrite
from hetero.expressions.conversion import NUMBERS, PYTHON_NUMBERS
from hetero.expressions.operations import Dtype, ElementFormula, element_formula, spelling
from hetero.functions import indexing, reducing
from hetero.runtime.device.devices import Device
from hetero.runtime.memory.storage import Region, contents_of

_POWERS: dict[Any, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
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
        results = self._computed(_all_lent(inputs, outputs[0]), dtype, casting, device)
        results = list(results) if self.nout > 1 else [results]
        for place, to in enumerate(outputs):
            if to is not None:
                results[place] = _fitted(results[place], to, where, casting)
                to[...], results[place] = results[place], to
        return tuple(results) if self.nout > 1 else results[0]

    def _computed(self, inputs: Any, dtype: Any, casting: Any, device: Device) -> Any:
        given = [
            each
            if type(each) in NUMBERS or type(each) is Array
            else conversion.asarray(each, device=device)
            for each in inputs
        ]
        wanted = None if dtype is None else conversion.chosen(dtype, None, device)
        with device:
            return self.of(*given) if wanted is None else self._applied(given, wanted, casting)

    def of_two(self, first: Any, second: Any) -> Any:
        """Like `of`, but quicker. It gives NotImplemented for an operand that is not numbers."""
        if type(first) is Array:
            left = contents_of(first)
            if type(second) is Array:
                right = contents_of(second)
                if loop := self._loops.get((left.device, left.dtype, right.dtype)):
                    return apply(loop.formulas[0], (left, right))
            elif loop := self._loops.get((left.device, left.dtype, type(second))):
                if not loop.converters:
                    return apply(loop.formulas[0], (left, second))
                return self.of(first, second)
        elif type(first) in PYTHON_NUMBERS:
            right = contents_of(second)
            if loop := self._loops.get((right.device, type(first), right.dtype)):
                if not loop.converters:
                    return apply(loop.formulas[0], (first, right))
                return self.of(first, second)
        if conversion.is_operand(first) and conversion.is_operand(second):
            return self.of(first, second)
        return NotImplemented

    def of(self, *given: Any) -> Any:
        """Apply it with no options."""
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

    def _applied(self, given: Any, dtype: Dtype | None = None, casting: Any = None) -> Any:
        device = conversion.device_among(given)
        kinds = [each.dtype if type(each) is Array else type(each) for each in given]
        types = self._types(kinds, dtype, casting, device)
        if self._ufunc in _COMPARISONS and any(map(_is_beyond, given, types)):
            beyond = [
                math.copysign(math.inf, (e > 0) - 0.5) if type(e) is int else e for e in given
            ]
            return self._applied(beyond, None)
        casts = [f"{spelling(each)}({{{place}}})" for place, each in enumerate(types[: self.nin])]
        call = f"np.{self.__name__}({', '.join(casts)})"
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
        if dtype is None and self.nout == 1 and Array in map(type, given):
            self._loops[device, *kinds] = loop
        operands = [contents_of(each) if type(each) is Array else each for each in given]
        for place, convert in loop.converters:
            operands[place] = convert(operands[place])
        results = tuple(apply(each, operands, None, device) for each in loop.formulas)
        return results if self.nout > 1 else results[0]

    def _types(
        self, kinds: list[Any], dtype: Dtype | None, casting: Any, device: Device
    ) -> tuple[Dtype, ...]:
        """The types of the operands and the results, as NumPy chooses them."""
        key = (*(e if e in PYTHON_NUMBERS and e is not bool else np.dtype(e) for e in kinds),)
        if any(isinstance(each, np.dtype) and each.names for each in key):
            raise TypeError(f"{self.__name__} does not take records. Pass a field: a['x'].")
        if self._ufunc in _COMPARISONS and not any(isinstance(each, np.dtype) for each in key):
            key = tuple(map(np.dtype, key))
        given, wanted = (*key, *[None] * self.nout), (*[None] * self.nin, *[dtype] * self.nout)
        options: dict[str, Any] = {} if dtype is None else {"signature": wanted, "casting": casting}
        types = self._ufunc.resolve_dtypes(given, **options)
        return tuple(conversion.usable(each, device) for each in types)

    def in_place(self, first: Array, second: Any) -> Any:
        """Do `first += second`, or its like."""
        own = contents_of(first)
        if not own.shape and (type(own) is not Region or own.storage.is_number):
            return self.of_two(
                first, second
            )  # as for a NumPy scalar, other names keep the old value
        result = self.of_two(first, lent(second, own if type(own) is Region else None))
        if result is NotImplemented:
            return NotImplemented
        if (made := contents_of(result)).shape != own.shape or made.dtype != own.dtype:
            result = _fitted(result, first, True, "same_kind")
        overwrite(first, result)
        return first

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


class _Power(Ufunc):
    """As in NumPy, a few powers are computed in other ways, and an int has no negative one."""

    def of_two(self, first: Any, second: Any) -> Any:
        is_numbers = conversion.is_operand(first) and conversion.is_operand(second)
        return self.of(first, second) if is_numbers else NotImplemented

    def of(self, *given: Any) -> Any:
        base, exponent = given if type(given[0]) is Array else conversion.operands(*given)
        if type(exponent) in NUMBERS and type(base) is Array:
            kind = base.dtype.kind
            if kind in "biu" and isinstance(exponent, int | np.integer) and exponent < 0:
                raise ValueError("Integers to negative integer powers are not allowed.")
            keeps_type = type(exponent) is int or (type(exponent) is float and kind in "fc")
            if keeps_type and kind != "b" and exponent in _POWERS:
                return ufunc_for(_POWERS[exponent]).of(base)
        return super().of(base, exponent)


def _is_beyond(value: Any, dtype: Dtype) -> bool:
    """Whether it is a Python int that an integer type cannot hold. Comparisons allow that."""
    is_integer = type(value) is int and dtype.kind in "iu"
    return is_integer and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _all_lent(inputs: Any, out: Array | None) -> list[Any]:
    if out is None:
        return list(inputs)
    return [each if each is out else lent(each, contents_of(out).computed()) for each in inputs]


def _fitted(result: Array, out: Array, where: Any, casting: Any) -> Array:
    """What `out` is to hold."""
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"the result is {result.dtype}, and cannot be cast to {out.dtype} by the rule "
            f"{casting!r}. Convert it with .astype(...), or write a = a + b."
        )
    if broadcast(result.shape, out.shape) != out.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {result.shape}.")
    if where is not True:
        return indexing.selected(where, result, out, out.dtype)
    return conversion.expanded(conversion.astype(result, out.dtype, copy=False), out.shape)


_UFUNCS = {
    each: (_Power if each is np.power else Ufunc)(each)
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
