"""Translates assignments, plain and augmented."""

import ast

import numpy as np

from hetero.compiler.frontend.arrays import elements, lengths, storing
from hetero.compiler.frontend.arrays.elementwise import ONE
from hetero.compiler.frontend.core import identities, joins, lints
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Array,
    Diagnostic,
    Lazy,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    is_list,
)
from hetero.compiler.frontend.numbers.promotion import working_type
from hetero.compiler.frontend.objects import operators, sequences
from hetero.compiler.frontend.syntax import expressions, unpacking
from hetero.compiler.frontend.syntax.places import place_of


def bind(context: Context, target: ast.expr, value: Value) -> None:
    """Translate `target = value`."""
    context.point_at(target)
    if isinstance(target, ast.Tuple | ast.List):
        for inner, item in unpacking.matched(context, target.elts, value):
            bind(context, inner, item)
    else:
        place_of(context, target).assign(value)


def assign(context: Context, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is None:
        return
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    context.assigning = getattr(targets[0], "id", None)
    value = context.evaluate(node.value)
    context.assigning = None
    for target in targets:
        lints.look_for_totals(context, target, node.value, value)
        bind(context, target, value)


def augmented_assign(context: Context, node: ast.AugAssign) -> None:
    context.point_at(node.target)
    place, held = place_of(context, node.target), identities.Held(context)
    held.add(joins.definite(context, place.get()))
    operand = context.evaluate(node.value)  # this comes before a row is loaded, and may change it
    (old,), name = held.release(), expressions.UFUNCS[type(node.op)]
    context.point_at(node)
    if isinstance(old, Tuple) and is_list(old) and name in sequences.IN_PLACE:
        sequences.IN_PLACE[name](context, old, operand)
        return
    if result := operators.by_methods(context, (f"__i{operators.WORDS[name]}__",), (old, operand)):
        place.assign(result)
        return
    new = operators.operate(context, name, old, operand)
    if isinstance(old, View):
        storing.store(context, old, _in_place(context, old, new) if old.shape else new)
        return
    if isinstance(node.target, ast.Name):
        lints.warn_of_narrow_total(context, node.target.id, node.op, new)
    if isinstance(old, Vector | Lazy):
        place.change(old, _in_place(context, old, new))
    else:
        place.assign(new)


def _in_place(context: Context, old: Array, result: Value) -> Value:
    """Give the result of `old += x` the type and the origins of `old`, as NumPy does."""
    new, type = elements.as_array(context, result), elements.type_of(old)
    shapes = [lengths.resolved(context, elements.shape_of(each)) for each in (old, new)]
    is_larger = len(shapes[0]) != len(shapes[1]) or any(
        a == ONE != b for a, b in zip(*shapes, strict=False)
    )
    source, wanted = (working_type(each).dtype for each in (elements.type_of(new), type))
    if is_larger or not (type.weak or np.can_cast(source, wanted, "same_kind")):
        raise Diagnostic(
            f"{describe(new)} cannot update {describe(old)} in place. Write v = v + x."
        )
    if isinstance(old, View):
        return new
    new = elements.copied(context, new, None if type.weak else type)
    assert isinstance(new, Vector | Lazy)
    return new._replace(origins=old.origins, is_computed=old.is_computed)
