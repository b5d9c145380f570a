"""Warnings about assignments that are allowed, but unlikely to do what the user meant."""

import ast

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Number,
    Record,
    Tuple,
    Value,
    Vector,
    describe,
)

_WRAPPING = ("add", "subtract", "multiply", "power", "left_shift", "negative")


def warn_if_shared(context: Context, target: ast.expr, value: Value) -> None:
    """Warn if a vector or record that has several names is changed in place.

    After `w = v`, NumPy would let `v[0] = 1` change `w` too. In a kernel it changes only `v`.
    """
    if not context.frame.lines:
        return
    variables = list(context.all_variables())
    parts = [part for each in variables if isinstance(each, Record | Tuple) for part in each.items]
    if isinstance(target, ast.Name) and sum(each is value for each in variables + parts) > 1:
        context.warnings[context.position] = (
            f"`{target.id}` is a value, so this changes no other name for it, as NumPy would. "
            f"Write {target.id} = {target.id}.copy() first, and return or store the result. To "
            "share an array, make it with np.array(...)."
        )


def look_for_totals(context: Context, target: ast.expr, source: ast.expr, value: Value) -> None:
    """Find assignments such as `total = total + x`, and check the type of each total."""
    match target, source, value:
        case ast.Name(name), ast.BinOp(op=operator), _ if name in _terms(source):
            warn_of_narrow_total(context, name, operator, value)
        case ast.Tuple(targets), ast.Tuple(sources), Tuple(items):
            for parts in zip(targets, sources, items, strict=False):
                look_for_totals(context, *parts)


def warn_of_narrow_total(context: Context, name: str, operator: ast.operator, new: Value) -> None:
    """Warn if a total that started as a constant becomes an 8 or 16-bit integer, and may wrap."""
    old = context.variables.get(context.frame.scope.key(name) or "")
    if isinstance(old, Vector) and isinstance(new, Vector):
        old, new = old.items[0], new.items[0]
    starts_as_constant = isinstance(old, Number) and old.literals
    is_narrow = isinstance(new, Number) and new.type.kind in "iu" and new.type.part.bits <= 16
    if starts_as_constant and is_narrow and isinstance(operator, ast.Add | ast.Sub | ast.Mult):
        context.warnings[context.position] = (
            f"`{name}` becomes {describe(new)} here, as in NumPy, and will wrap round. "
            f"For a wide total, convert each term: {name} += int(...), or .astype(int)."
        )


def warn_if_numba_widens(context: Context, name: str, result: Value) -> None:
    """Warn if an operator wraps round in a helper for numba, where it would not."""
    if not context.frame.is_numbas or name not in _WRAPPING or not isinstance(result, Number):
        return
    if result.type.kind in "iu" and result.type.part.bits < 64:
        context.warnings[context.position] = (
            f"this is computed in {result.type}, as in NumPy, and may wrap round. Numba would "
            "widen it to 64 bits. For the same here, put int(...) round an operand."
        )


def _terms(node: ast.expr) -> list[str]:
    """Return the names of the variables in a chain of operators, such as `a + b * c`."""
    names = []
    while isinstance(node, ast.BinOp):
        names += _terms(node.right)
        node = node.left
    return [*names, node.id] if isinstance(node, ast.Name) else names
