"""Python ints that come from floats, as `math.floor(x)` does, and may be too large for int64.

Such an int has an `Estimate`, a float, beside its int64. That is used if the int is compared or
becomes a float again, so `x - math.floor(x)` is 0 even for `x = 1e30`. If neither happens, the
estimate is dead code and costs nothing.
"""

from collections.abc import Sequence

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Estimate, Number
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL, Type

_NEVER = ir.Constant(False, BOOL)
_ON_FLOATS = {
    "add": "add", "subtract": "subtract", "multiply": "multiply", "negative": "negative",
    "positive": "copy", "absolute": "fabs",
}  # fmt: skip


def of_float(context: Context, whole: ir.Atom) -> Estimate | None:
    """Return the estimate of the int made from `whole`, a float with no fraction.

    NaN and -0.0 become 0. The result is None if the int is known to be small.
    """
    value = context.emit("select", context.emit("less", 0, context.emit("fabs", whole)), whole, 0)
    is_huge = _is_huge(context, whole)
    return None if is_huge == _NEVER else Estimate(value, is_huge, is_exact=True)


def as_float(context: Context, number: Number, type: Type) -> ir.Atom:
    """Convert an int with an estimate to a float. Use the estimate if the int64 may be wrong."""
    assert number.estimate
    value = context.convert(number.estimate.value, type)
    if number.estimate.is_exact:
        return value
    ordinary = context.convert(number.atom, type)
    return context.emit("select", number.estimate.is_huge, value, ordinary)


def in_type(context: Context, number: Number, type: Type) -> Estimate:
    """Return an estimate in this float type for any integer, even one that had no estimate."""
    if number.estimate:
        return number.estimate._replace(value=context.convert(number.estimate.value, type))
    if isinstance(number.atom, ir.Constant):
        value = constant(max(-(2**1023), min(number.atom.value, 2**1023)), type)
        return Estimate(value, _NEVER, signs=frozenset())
    return Estimate(context.convert(number.atom, type), _NEVER, signs=frozenset())


def shared_form(numbers: Sequence[Number]) -> Estimate | None:
    """Return the form of the estimate where `numbers` meet, or None if none of them has one."""
    estimates = [each.estimate for each in numbers if each.estimate]
    if not estimates:
        return None
    widest = max(estimates, key=lambda each: each.value.type.bits)
    return widest._replace(
        is_exact=all(_is_exact(each) for each in numbers),
        signs=frozenset().union(*(each.signs for each in estimates)),
    )


def after(context: Context, name: str, numbers: Sequence[Number]) -> Estimate | None:
    """Return the estimate of an operator's result, or None if it needs or can have none."""
    if name not in _ON_FLOATS or not (estimates := _of_each(context, numbers)):
        return None
    value = context.emit(_ON_FLOATS[name], *(each.value for each in estimates))
    flags = [_is_huge(context, value), *(each.is_huge for each in estimates)]
    is_huge = context.chain("bitwise_or", flags)
    if is_huge == _NEVER:
        return None
    return Estimate(
        value if name in ("add", "subtract") else context.emit("add", value, 0), is_huge
    )


def after_extreme(context: Context, name: str, first: Number, second: Number) -> Estimate | None:
    """Return the estimate of `min` or `max` of two ints.

    `min(x, 100)` cannot be huge and positive, and `max(x, 0)` cannot be huge and negative. So an
    int that is clamped on both sides needs no estimate.
    """
    if not (estimates := _of_each(context, (first, second))):
        return None
    old, new = estimates
    outward = {-1 if name == "minimum" else 1}
    if not (signs := (old.signs & new.signs) | ((old.signs | new.signs) & outward)):
        return None
    order = (new.value, old.value) if name == "minimum" else (old.value, new.value)
    beats = context.emit("less", *order)
    value = context.emit("select", beats, new.value, old.value)
    is_huge = context.emit("select", beats, new.is_huge, old.is_huge)
    return Estimate(value, is_huge, _is_exact(first) and _is_exact(second), signs)


def compare(context: Context, name: str, first: Number, second: Number, usual: ir.Atom) -> ir.Atom:
    """Compare two ints, given `usual`, which is the comparison of their int64 values.

    That is right unless both may be huge, since two huge ints saturate to the same value. In that
    case the estimates are compared.
    """
    if not (_may_be_huge(first) and _may_be_huge(second)):
        return usual
    if not (estimates := _of_each(context, (first, second))):
        return usual
    is_huge = context.chain("bitwise_or", [each.is_huge for each in estimates])
    return context.emit(
        "select", is_huge, context.emit(name, *(each.value for each in estimates)), usual
    )


def _of_each(context: Context, numbers: Sequence[Number]) -> list[Estimate]:
    """Return an estimate for each number, all in one type, or [] if no number has its own."""
    form = shared_form(numbers)
    return [in_type(context, each, form.value.type) for each in numbers] if form else []


def _is_huge(context: Context, value: ir.Atom) -> ir.Atom:
    return context.emit("less_equal", 2.0**63, context.emit("fabs", value))


def _is_exact(number: Number) -> bool:
    if number.estimate:
        return number.estimate.is_exact
    # Float32 holds these exactly.
    return bool(number.literals and max(map(abs, number.literals)) <= 2**24)


def _may_be_huge(number: Number) -> bool:
    if number.estimate is None and number.literals:
        return max(map(abs, number.literals)) >= 2**63 - 1
    return bool(number.estimate) or number.type.part.highest >= 2**63
