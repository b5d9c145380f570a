"""Gives `ht.Array` its operators and NumPy's methods. The first use of one imports this."""

import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.arrays import transfers
from hetero.arrays.array import LATE_METHODS, Array
from hetero.expressions import conversion
from hetero.expressions.building import formula, lent, store
from hetero.functions import elementwise, indexing, joining, products, reductions, sorting, views
from hetero.functions.ufuncs import BY_NAME, Ufunc, ufunc_for
from hetero.runtime.memory.storage import region_of

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide",
    "floordiv": "floor_divide", "mod": "remainder", "pow": "power", "divmod": "divmod",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}  # fmt: skip
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_PRODUCTS: dict[Any, Any] = {np.matmul: products.matmul, np.vecdot: products.vecdot}


def _forward(function: Callable[..., Any]) -> Any:
    def operator(self: Array, other: Any, /) -> Any:
        return function(self, other)

    return operator


def _reflected(function: Callable[..., Any]) -> Any:
    def operator(self: Array, other: Any, /) -> Any:
        return function(other, self)

    return operator


def _matmul(first: Any, second: Any) -> Any:
    is_numbers = conversion.is_operand(first) and conversion.is_operand(second)
    return products.matmul(first, second) if is_numbers else NotImplemented


def _equality(ufunc: Ufunc) -> Any:
    def operator(self: Array, other: Any, /) -> Any:
        # No element is None, and NaN differs from every one too.
        return ufunc.of_two(self, np.nan if other is None else other)

    return operator


def _unary(function: Callable[..., Any]) -> Any:
    def operator(self: Array, /) -> Any:
        return function(self)

    return operator


def _array_ufunc(self: Array, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    if not all(map(conversion.is_operand, inputs)) and method != "at":
        return NotImplemented
    function = getattr(_PRODUCTS.get(ufunc) or ufunc_for(ufunc), method, None)
    if function is None:
        raise TypeError(f"{ufunc.__name__}.{method} cannot run on a device. Pass it a .numpy().")
    return function(*inputs, **keywords)


def _array_namespace(self: Array, /, *, api_version: str | None = None) -> Any:
    if api_version not in (None, *API_VERSIONS):
        raise ValueError(f"api_version must be one of {API_VERSIONS}, not {api_version!r}.")
    return pkgutil.resolve_name("hetero.numpy")


def _to_device(self: Array, device: Any, /, *, stream: Any = None) -> Array:
    if stream is not None:
        raise ValueError("to_device takes no stream. Call it inside `with stream:`.")
    return conversion.asarray(self, device=device)


def _astype(
    self: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Array:
    result = conversion.astype(self, dtype, copy=copy, casting=casting)
    return conversion.asarray(result, order=order) if order == "F" else result


def _stop_gradient(self: Array) -> Array:
    if not self.dtype.names:
        return formula("routines.stop_gradient({0})", self.dtype, lent(self))
    result = transfers.allocate(self.device, self.shape, self.dtype, self.layout)
    for to, field in zip(result.fields, region_of(self).fields, strict=True):
        Array(to)[...] = _stop_gradient(Array(field))
    return Array(result)


def _transpose(self: Array, *axes: Any) -> Any:
    return views.transpose(self, axes if len(axes) > 1 else (*axes, None)[0])


def _flatten(self: Array, order: str = "C") -> Array:
    flat = views.ravel(self, order)
    return flat.copy() if region_of(flat).storage is region_of(self).storage else flat


def _sort(self: Array, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    self[...] = sorting.sort(self, axis, kind, stable=stable)


def _part(view: Callable[[Array], Array]) -> property:
    def assign(self: Array, value: Any) -> None:
        if self.dtype.kind != "c" and view is views.imag:
            raise TypeError("array does not have imaginary part to set")
        view(self)[...] = value

    return property(view, assign)


def _methods() -> dict[str, Any]:
    methods: dict[str, Any] = {
        "__matmul__": _forward(_matmul),
        "__rmatmul__": _reflected(_matmul),
        "__imatmul__": _forward(lambda self, other: products.matmul(self, lent(other), self)),
        "__contains__": lambda self, value: bool((self == value).any()),
        "__array_ufunc__": _array_ufunc,
        "__array_namespace__": _array_namespace,
        "_gather": indexing.gather,
        "_scatter": indexing.scatter,
        "_stop_gradient": _stop_gradient,
        "_store": staticmethod(store),
        "real": _part(views.real),
        "imag": _part(views.imag),
        "mT": property(views.matrix_transpose),
        **dict.fromkeys(("conj", "conjugate"), _unary(BY_NAME["conjugate"].of)),
    }
    for function in (_to_device, _astype, _transpose, _flatten, _sort):
        methods[function.__name__[1:]] = function
    for short, name in (_ARITHMETIC | _COMPARISONS).items():
        methods[f"__{short}__"] = _forward(BY_NAME[name].of_two)
        methods[f"__r{short}__"] = _reflected(BY_NAME[name].of_two)
        methods[f"__i{short}__"] = _forward(BY_NAME[name].in_place)
    methods |= {f"__{short}__": _unary(BY_NAME[name].of) for short, name in _UNARY.items()}
    methods |= {f"__{short}__": _equality(BY_NAME[_COMPARISONS[short]]) for short in ("eq", "ne")}
    for module in (elementwise, indexing, joining, products, reductions, sorting, views):
        methods = vars(module) | methods  # the others are the functions of the same name
    return methods


_METHODS = _methods()
for _name in LATE_METHODS:
    setattr(Array, _name, _METHODS[_name])
