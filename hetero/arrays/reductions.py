"""`ht.reduce` and `ht.scan`. This checks their arguments, and `primitives` has their kernels."""

import math
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import index
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from hetero.arrays import results, transfers
from hetero.compiler.signature import NumberType, canonical, is_half
from hetero.language.errors import CompileError, KernelWarning
from hetero.primitives import copying, scanning
from hetero.primitives.geometry import SharedAxis, along, axes_of, merged, part
from hetero.primitives.operators import (
    Operator,
    for_kernels,
    operator_for,
    operator_into,
    wrapping_warning,
)
from hetero.primitives.recipes import Recipe, Routine, form_of, remember
from hetero.primitives.reducing import Reduction
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import AnyArray
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.dtypes import element_type
from hetero.runtime.launch.interceptors import refuse_in_tape
from hetero.runtime.memory.storage import Form, Region, dense_form, is_read_only
from hetero.runtime.support.torch_internals import untraced

Op = str | Callable[[Any, Any], Any]

NO_IDENTITY = "an exclusive scan starts with the identity of its op. Pass identity=."

_KERNELS_FOLDER = re.escape(os.path.dirname(scanning.__file__) + os.sep)
_OWN_LINES = re.compile(rf'(\n[^\n]* was called from)?\n  File "{_KERNELS_FOLDER}.*', re.DOTALL)


class _ReductionPlan(NamedTuple):
    """How to repeat a call. For a small array, checking and planning take far longer than it."""

    allocate: Callable[[], AnyArray] | None  # None if the kernels write `out` itself
    run: Routine  # takes the result and the source
    warning: str | None
    start: Any = None  # the first result of an exclusive scan
    # What a tape needs to give a sum its adjoint: the axes of a reduction, or 1 for an exclusive
    # scan and 0 for another. It differentiates the kernels of any other op.
    summed: tuple[int, ...] | int | None = None


_reductions: dict[object, _ReductionPlan] = {}
_scans: dict[object, _ReductionPlan] = {}


@untraced
def reduce(
    x: Any,
    op: Op = "sum",
    *,
    axis: int | tuple[int, ...] | None = None,
    identity: Any = None,
    out: Any = None,
) -> Any:
    """Combine the elements of `x`: all of them, or along `axis`.

    `op` is "sum", "prod", "min" or "max", with NumPy's result types, or an associative function of
    two values, which keeps `x`'s type and order. `identity` is the result of no elements.
    The type of `out` may be wider or narrower than the result's, as for `np.sum`.
    A device array gives a `ht.Array` there, 0-d for a whole reduction.
    """
    if scope.interceptor and scope.interceptor.spreads(x, out):
        return scope.interceptor.reduce(x, op, axis, identity, out)
    source, to = results.operand(x, "x"), None if out is None else results.destination(out)
    # 1.0 equals 1, and would find the plan for it.
    option = axis if axis is None or type(axis) is int else checked_axes(axis, len(source.shape))
    key = _key(source, to, op, identity, option)
    if not (plan := _reductions.get(key)):
        plan = remember(_reductions, key, _plan_reduction(source, to, op, axis, identity))
    return results.given_back(_carry_out(plan, source, to, op, "ht.reduce"), out)


@untraced
def scan(
    x: Any, op: Op = "sum", *, exclusive: bool = False, identity: Any = None, out: Any = None
) -> Any:
    """The running results of `op` over `x`, which is flattened as by `np.cumsum`.

    `op` is as for `reduce`. With `exclusive`, each result leaves its own element out, and the first
    is `identity`, which only a function needs to be given.
    """
    if scope.interceptor and scope.interceptor.spreads(x, out):
        return scope.interceptor.scan(x, op, bool(exclusive), identity, out)
    source, to = results.operand(x, "x"), None if out is None else results.destination(out)
    key = _key(source, to, op, identity, bool(exclusive))
    if not (plan := _scans.get(key)):
        plan = remember(_scans, key, _plan_scan(source, to, op, bool(exclusive), identity))
    result = _carry_out(plan, source, to, op, "ht.scan")
    if exclusive:
        _fill(plan.start, part(result, slice(1)))
    return results.given_back(result, out)


def _key(source: AnyArray, to: AnyArray | None, op: Any, identity: Any, option: object) -> object:
    """All that the checks and the plan depend on."""
    if type(op) is not str:
        op = for_kernels(op) if callable(op) else (repr(op),)
    if identity is not None:
        identity = type(identity), repr(identity)  # `==` would not tell 0.0 from -0.0
    written = None if to is None else (form_of(to), is_read_only(to))
    if type(source) is Region:
        return source.form, written, op, identity, option, scope.device
    return form_of(source), written, op, identity, option, scope.device, registry.current_device()


def _plan_reduction(
    source: AnyArray, to: AnyArray | None, op: Op, axis: Any, identity: Any
) -> _ReductionPlan:
    axes = checked_axes(axis, len(source.shape))
    shape = tuple(length for number, length in enumerate(source.shape) if number not in axes)
    operator, warning = checked_operator(source, op, to, shape)
    start = checked_identity(identity, op, operator, to, is_neutral=op in ("sum", "prod"))
    allocate, form = _room(to, shape, operator.dtype, source)
    if any(source.shape[each] == 0 for each in axes):
        if start is None:
            raise ValueError(
                f"there are no elements to reduce in shape {source.shape}, and this op has no "
                "result for none. Pass identity=."
            )
        return _ReductionPlan(allocate if to is None else None, partial(_fill, start), warning)
    recipe = Recipe(_place(source, to))
    result, x = recipe.array(form), recipe.array(form_of(source))
    if 0 not in shape:
        Reduction(recipe, operator).reduce(result, x, axes)
    return _ReductionPlan(allocate, recipe.finished(), warning, None, axes if op == "sum" else None)


def _plan_scan(
    source: AnyArray, to: AnyArray | None, op: Op, is_exclusive: bool, identity: Any
) -> _ReductionPlan:
    count, size = math.prod(source.shape), source.dtype.itemsize
    operator, warning = checked_operator(source, op, to, (count,))
    start = checked_identity(identity, op, operator, to, is_neutral=True)
    if is_exclusive and start is None:
        raise ValueError(NO_IDENTITY)
    allocate, form = _room(to, (count,), operator.dtype, source)
    given, axes = form_of(source), merged(axes_of(source))
    if needs_copy := len(axes) > 1:
        given = dense_form(given[0], source.shape, source.dtype)
    recipe = Recipe(_place(source, to))
    totals, x = recipe.array(form), recipe.array(given)
    x = along(x, axes if len(axes) == 1 else [SharedAxis(count, (size,))])
    if is_exclusive:
        totals, x = part(totals, slice(1, None)), part(x, slice(-1))
    if x.shape[0]:
        scanning.note_scan(recipe, operator, totals, x)
    run = partial(_on_copy, recipe.finished()) if needs_copy else recipe.finished()
    return _ReductionPlan(allocate, run, warning, start, int(is_exclusive) if op == "sum" else None)


def _carry_out(
    plan: _ReductionPlan, source: AnyArray, to: AnyArray | None, op: Op, caller: str
) -> AnyArray:
    """Return the array that holds the result: `to`, if there is one."""
    allocate, run, warning, _, summed = plan
    if warning:
        warnings.warn(warning, KernelWarning, stacklevel=3)
    result: Any = allocate() if allocate else to
    if to is None and is_half(source.dtype) and not is_half(result.dtype):
        to = results.allocator_on(
            results.device_of([result]), result.shape, canonical(source.dtype)
        )()
    try:
        if scope.tape and summed is not None and not scope.is_capturing:
            scope.tape.summation(run, summed, result, source)
        else:
            run(result, source)
    except CompileError as error:
        raise _about_op(error, op, caller) from None
    if to is not None and to is not result:
        _deliver(to, result)
    return result if to is None else to


def checked_operator(
    source: AnyArray, op: Op, to: AnyArray | None, shape: tuple[int, ...]
) -> tuple[Operator, str | None]:
    """The operator, and any warning about it."""
    dtype = element_type(source.dtype, "x")
    if to is not None:
        results.check_output(to, shape, [source])
        return operator_into(op, dtype, element_type(to.dtype, "out")), None
    operator = operator_for(op, dtype)
    return operator, wrapping_warning(operator)


def checked_axes(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    try:
        given = tuple(map(index, axis if np.iterable(axis) else (axis,)))
    except TypeError:
        raise TypeError(f"axis must be an int, a tuple of them or None, not {axis!r}.") from None
    for each in given:
        if not -rank <= each < rank:
            raise np.exceptions.AxisError(each, rank)
    axes = tuple(each % rank for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis!r}, which has a repeated axis.")
    return axes


def _room(
    to: AnyArray | None, shape: tuple[int, ...], dtype: np.dtype[Any], source: AnyArray
) -> tuple[Callable[[], AnyArray] | None, Form]:
    """How to allocate the array that the kernels write, and its form.

    They write `to` itself, unless that is missing or has another type.
    """
    if to is not None and element_type(to.dtype, "out") == dtype:
        return None, form_of(to)
    device = results.device_of([source] if to is None else [source, to])
    return results.allocator_on(device, shape, dtype), dense_form(device, shape, dtype)


def _deliver(to: AnyArray, result: AnyArray) -> None:
    if isinstance(to, Region):
        transfers.assign_array(to, result)
    else:
        if isinstance(result, Region):
            refuse_in_tape("a result that goes into a NumPy array", result)
        with np.errstate(all="ignore"):  # as on a device
            to[...] = copying.to_host(result) if isinstance(result, Region) else result


def _about_op(error: CompileError, op: Op, caller: str) -> CompileError:
    """Reword a compile error so that it shows the lines of `op`, but not those of our kernels."""
    problem = re.sub(r"^in kernel `\w+`: ", "", _OWN_LINES.sub("", str(error)))
    if isinstance(op, FunctionType) and "\n" not in problem:  # no line of op is named
        code = op.__code__
        problem += (
            " An op takes two numbers, and returns one.\n"
            f'  File "{code.co_filename}", line {code.co_firstlineno}'
        )
    return CompileError(f"in the op of {caller}: {problem}")


def checked_identity(
    given: Any, op: Op, operator: Operator, to: AnyArray | None, *, is_neutral: bool
) -> Any:
    """The identity in the type of the result, or None if there is none.

    If none is given and `is_neutral` is set, a built-in operator's neutral element is used.
    """
    dtype = operator.dtype if to is None else element_type(to.dtype, "out")
    if given is None:
        neutral = operator_for(op, dtype).neutral if is_neutral else None
        return None if neutral is None else dtype.type(neutral)
    if not isinstance(given, int | float | complex | np.generic):
        raise TypeError(f"identity must be a number, not {given!r}.")
    with suppress(OverflowError, TypeError, ValueError), np.errstate(all="ignore"):
        value = dtype.type(given.item() if isinstance(given, np.generic) else given)
        if NumberType(dtype).kind in "fc" or value == given:
            return value
    raise ValueError(f"identity is {given}, which {dtype} cannot hold.")


def _place(*arrays: AnyArray | None) -> Device:
    """The device to run on. For host arrays that is the CPU, unless a device is named.

    Copying them to a GPU would take longer than the work itself.
    """
    for array in arrays:
        if isinstance(array, Region):
            return array.device
    return registry.current_device() or registry.device("cpu")


def _on_copy(run: Routine, result: AnyArray, source: AnyArray) -> None:
    run(result, copying.duplicate(source, None) if isinstance(source, Region) else source.copy())


def _fill(value: Any, array: AnyArray, *unused: object) -> None:
    if isinstance(array, Region):
        copying.fill(array, value)
    else:
        array[...] = value
