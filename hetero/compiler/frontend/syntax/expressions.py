"""Translates Python's operators, and lists the function for each kind of expression."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hetero.compiler.frontend.aggregates import records, vectors, views
from hetero.compiler.frontend.aggregates.views import as_number
from hetero.compiler.frontend.core import joins, limits
from hetero.compiler.frontend.core.context import Context, JumpTarget
from hetero.compiler.frontend.core.values import (
    Diagnostic,
    Number,
    Static,
    Tuple,
    Value,
    View,
    is_none,
)
from hetero.compiler.frontend.numbers import arithmetic
from hetero.compiler.frontend.numbers.casts import condition
from hetero.compiler.frontend.syntax import calls, names, subscripts
from hetero.compiler.frontend.syntax.unpacking import unpacked
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL
from hetero.compiler.signature import PYTHON_BOOL

_UFUNCS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
    ast.LShift: "left_shift", ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert",
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal",
    ast.Gt: "greater", ast.GtE: "greater_equal",
}  # fmt: skip
_OTHER_OPERATORS: dict[type, str] = {
    **dict.fromkeys(
        (ast.Is, ast.IsNot), "`is` is not supported in a kernel. Compare with == or !=."
    ),
    **dict.fromkeys(
        (ast.In, ast.NotIn), "`in` is not supported in a kernel. Write x == a or x == b."
    ),
}


class Evaluated(ast.expr):
    """A syntax node that stands for an expression which has been evaluated already."""

    value: Value


def _ufunc_name(operator: ast.AST) -> str:
    if type(operator) not in _UFUNCS:
        raise Diagnostic(_OTHER_OPERATORS[type(operator)])
    return _UFUNCS[type(operator)]


def binary(context: Context, operator: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(operator, ast.MatMult):
        return vectors.dot(context, left, right)
    name = _ufunc_name(operator)
    if name == "add" and isinstance(left, Tuple) and isinstance(right, Tuple):
        limits.check_tuple(left.items + right.items)
        return Tuple(left.items + right.items)
    if name == "multiply" and {type(left), type(right)} == {Tuple, Number}:
        raise Diagnostic(
            "`*` does not work on a tuple in a kernel. Write out its items, or use "
            "ht.vector(...) to scale them."
        )
    return _operate(context, name, left, right)


def _operate(context: Context, name: str, *values: Value) -> Value:
    def on_numbers(*numbers: Value) -> Value:
        return arithmetic.operate(context, name, *views.as_numbers(context, numbers))

    return vectors.elementwise(context, on_numbers, *values)


def test(context: Context, node: ast.expr) -> ir.Atom:
    """Translate an expression that is used as a condition, and return its boolean.

    Only their truth matters here, so the operands of `and` and `or` need no common type.
    """
    if isinstance(node, ast.BoolOp):
        operands = [partial(_as_python_bool, context, value) for value in node.values]
        return condition(context, _short_circuit(context, isinstance(node.op, ast.And), operands))
    value = context.evaluate(node)
    context.point_at(node)
    return condition(context, value)


def _as_python_bool(context: Context, node: ast.expr) -> Value:
    return Number(PYTHON_BOOL, (test(context, node),))


def _short_circuit(
    context: Context, is_and: bool, operands: Sequence[Callable[[], Value]]
) -> Value:
    """Translate a chain of `and` or of `or`. Each operand runs only if it is needed."""
    if len(operands) > joins.LONGEST_NESTED_CHAIN:  # split it in halves, so that it nests less
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        operands = [partial(_short_circuit, context, is_and, half) for half in halves]
    first = operands[0]()
    if len(operands) == 1:
        return first
    if isinstance(first, View):
        first = as_number(context, first)
    truth = condition(context, first)
    if isinstance(first, Number) and first.type.kind == "b":
        # `a and b` gives `a` only if that is False, and `a or b` only if it is True.
        first = Number(first.type, (ir.Constant(not is_and, BOOL),))
    sides: list[Callable[[], Value]] = [
        lambda: _short_circuit(context, is_and, operands[1:]),
        lambda: first,
    ]
    return joins.choose(context, truth, *(sides if is_and else sides[::-1]))


def _bool_op(context: Context, node: ast.BoolOp) -> Value:
    operands = [partial(context.evaluate, value) for value in node.values]
    return _short_circuit(context, isinstance(node.op, ast.And), operands)


def _compare(context: Context, node: ast.Compare) -> Value:
    values = [context.evaluate(node.left)]

    def link(operator: ast.cmpop, right: ast.expr) -> Value:
        name = _ufunc_name(operator)
        values.append(context.evaluate(right))
        return _compare_pair(context, name, values[-2], values[-1])

    pairs = zip(node.ops, node.comparators, strict=True)
    return _short_circuit(context, True, [partial(link, *pair) for pair in pairs])


def _compare_pair(context: Context, name: str, left: Value, right: Value) -> Value:
    equal: ir.Atom
    if name not in ("equal", "not_equal"):
        if isinstance(left, Tuple) and isinstance(right, Tuple):
            raise Diagnostic("tuples have no order in a kernel. Compare them item by item.")
        return _operate(context, name, left, right)
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        equal = ir.Constant(len(left.items) == len(right.items), BOOL)
        for pair in zip(left.items, right.items, strict=False):
            same = condition(context, _compare_pair(context, "equal", *pair))
            equal = context.emit("bitwise_and", equal, same)
    elif isinstance(left, Static) and isinstance(right, Static):
        equal = ir.Constant(bool(left.object == right.object), BOOL)
    elif is_none(left) or is_none(right):
        equal = ir.Constant(False, BOOL)
    else:
        return _operate(context, name, left, right)
    return Number(PYTHON_BOOL, (equal if name == "equal" else context.emit("invert", equal),))


def _unary_op(context: Context, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return Number(PYTHON_BOOL, (context.emit("invert", test(context, node.operand)),))
    return _operate(context, _ufunc_name(node.op), context.evaluate(node.operand))


def _bin_op(context: Context, node: ast.BinOp) -> Value:
    chain = [node]  # a long sum nests to the left; a loop avoids deep recursion
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = context.evaluate(chain[-1].left)
    for link in reversed(chain):
        context.point_at(link)
        value = binary(context, link.op, value, context.evaluate(link.right))
    return value


def _if_exp(context: Context, node: ast.IfExp) -> Value:
    chain = [node]
    while isinstance(chain[-1].orelse, ast.IfExp):
        chain.append(chain[-1].orelse)
    if len(chain) > joins.LONGEST_NESTED_CHAIN:
        return _flat_if_exp(context, chain)
    truth = test(context, node.test)
    context.point_at(node)
    sides = [partial(_side, context, side) for side in (node.body, node.orelse)]
    return joins.choose(context, truth, *sides)


def _flat_if_exp(context: Context, chain: list[ast.IfExp]) -> Value:
    """Translate a long chain of `x if c else y` as consecutive `if`s that each jump to its end."""
    end, last = JumpTarget(), chain[-1].orelse
    with context.inside(ir.Block(end.label, ())):
        for link in chain:
            truth = test(context, link.test)
            if truth == ir.Constant(True, BOOL):
                last = link.body
                break
            if isinstance(truth, ir.Variable):
                with context.inside(ir.If(truth, ())):
                    end.edges.append(context.edge({joins.RESULT: _side(context, link.body)}))
                    context.add(ir.Exit(end.label))
        end.edges.append(context.edge({joins.RESULT: _side(context, last)}))
    context.point_at(chain[0])
    return joins.usable(joins.merge(context, end.edges, {})[joins.RESULT], "this")


def _side(context: Context, node: ast.expr) -> Value:
    return records.read(context, context.evaluate(node))


def _constant(context: Context, node: ast.Constant) -> Value:
    return names.from_python(context, node.value, repr(node.value))


EXPRESSIONS: dict[type, Callable[[Context, Any], Value]] = {
    Evaluated: lambda context, node: node.value,
    ast.Constant: _constant,
    ast.Name: lambda context, node: names.look_up(context, node.id),
    ast.Attribute: lambda context, node: names.attribute(
        context, context.evaluate(node.value), node.attr
    ),
    ast.Tuple: lambda context, node: Tuple(unpacked(context, node.elts)),
    ast.Subscript: subscripts.evaluate,
    ast.Call: calls.evaluate,
    ast.BinOp: _bin_op,
    ast.UnaryOp: _unary_op,
    ast.BoolOp: _bool_op,
    ast.Compare: _compare,
    ast.IfExp: _if_exp,
}
