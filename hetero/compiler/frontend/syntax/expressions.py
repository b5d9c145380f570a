"""Translates operators, conditions and literals, and lists the function for each expression."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hetero.compiler.frontend.aggregates import records
from hetero.compiler.frontend.builtins import printing
from hetero.compiler.frontend.core import identities, joins, limits
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    Closure,
    Diagnostic,
    Maybe,
    Number,
    Tuple,
    Value,
    python_bool,
)
from hetero.compiler.frontend.numbers.casts import condition
from hetero.compiler.frontend.objects import classes, comparisons, operators, outer
from hetero.compiler.frontend.syntax import calls, names, subscripts
from hetero.compiler.frontend.syntax.unpacking import unpacked
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL

UFUNCS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power", ast.MatMult: "matmul",
    ast.LShift: "left_shift", ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert",
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal",
    ast.Gt: "greater", ast.GtE: "greater_equal",
}  # fmt: skip
_RELATIONS: dict[type, Callable[[Context, Value, Value], Value]] = {
    ast.Is: comparisons.identical,
    ast.IsNot: comparisons.identical,
    ast.In: comparisons.contains,
    ast.NotIn: comparisons.contains,
}


class Computed(ast.expr):
    """A syntax node that the front end has made. `compute` translates it."""

    compute: Callable[[], Value]


def computed(like: ast.AST, compute: Callable[[], Value]) -> ast.expr:
    node = ast.copy_location(Computed(), like)
    node.compute = compute
    return node


def test(context: Context, node: ast.expr) -> ir.Atom:
    """Translate an expression that is used as a condition, and return its boolean.

    Only their truth matters here, so the operands of `and` and `or` need no common type.
    """
    if isinstance(node, ast.BoolOp):
        operands = [partial(_as_python_bool, context, value) for value in node.values]
        return condition(context, short_circuit(context, isinstance(node.op, ast.And), operands))
    value = context.evaluate(node)
    context.point_at(node)
    return condition(context, value)


def _as_python_bool(context: Context, node: ast.expr) -> Value:
    return python_bool(test(context, node))


def short_circuit(context: Context, is_and: bool, operands: Sequence[Callable[[], Value]]) -> Value:
    """Translate a chain of `and` or of `or`. Each operand runs only if it is needed."""
    if len(operands) > joins.LONGEST_NESTED_CHAIN:  # split it in halves, so that it nests less
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        operands = [partial(short_circuit, context, is_and, half) for half in halves]
    first = operands[0]()
    if len(operands) == 1:
        return first
    truth = condition(context, first := records.read(context, first))
    if isinstance(first, Number) and first.type.kind == "b":
        # `a and b` gives `a` only if that is False, and `a or b` only if it is True.
        first = Number(first.type, (ir.Constant(not is_and, BOOL),))
    elif isinstance(first, Maybe) and not is_and:
        first = first.items[1]
    sides: list[Callable[[], Value]] = [
        lambda: short_circuit(context, is_and, operands[1:]),
        lambda: first,
    ]
    return joins.choose(context, truth, *(sides if is_and else sides[::-1]))


def _bool_op(context: Context, node: ast.BoolOp) -> Value:
    operands = [partial(context.evaluate, value) for value in node.values]
    return short_circuit(context, isinstance(node.op, ast.And), operands)


def _then(context: Context, first: Value, node: ast.expr) -> tuple[Value, ...]:
    """Evaluate a second operand, and return both as they are after that."""
    held = identities.Held(context)
    held.add(first)
    second = context.evaluate(node)
    return *held.release(), second


def _compare(context: Context, node: ast.Compare) -> Value:
    values = [context.evaluate(node.left)]

    def link(operator: type, right: ast.expr) -> Value:
        values[:] = _then(context, values[-1], right)
        if operator in UFUNCS:
            return comparisons.compare(UFUNCS[operator], context, *values)
        result = _RELATIONS[operator](context, *values)
        return (
            comparisons.negated(context, result) if operator in (ast.IsNot, ast.NotIn) else result
        )

    pairs = zip(map(type, node.ops), node.comparators, strict=True)
    return short_circuit(context, True, [partial(link, *pair) for pair in pairs])


def _unary_op(context: Context, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return python_bool(context.emit("invert", test(context, node.operand)))
    return operators.operate(context, UFUNCS[type(node.op)], context.evaluate(node.operand))


def _bin_op(context: Context, node: ast.BinOp) -> Value:
    chain = [node]  # a long sum nests to the left; a loop avoids deep recursion
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = context.evaluate(chain[-1].left)
    for link in reversed(chain):
        context.point_at(link)
        value = operators.operate(
            context, UFUNCS[type(link.op)], *_then(context, value, link.right)
        )
    return value


def _if_exp(context: Context, node: ast.IfExp) -> Value:
    chain = [node]
    while isinstance(chain[-1].orelse, ast.IfExp):
        chain.append(chain[-1].orelse)
    if len(chain) > joins.LONGEST_NESTED_CHAIN:
        links = [(partial(test, context, e.test), partial(_side, context, e.body)) for e in chain]
        result = joins.flat_chain(context, links, partial(_side, context, chain[-1].orelse))
        context.point_at(node)
        return joins.usable(result, "this")
    truth = test(context, node.test)
    context.point_at(node)
    sides = [partial(_side, context, side) for side in (node.body, node.orelse)]
    return joins.choose(context, truth, *sides)


def _side(context: Context, node: ast.expr) -> Value:
    return records.read(context, context.evaluate(node))


def _attribute(context: Context, node: ast.Attribute) -> Value:
    match node.value:
        case ast.Call(ast.Name("super"), []) if context.frame.node:
            owner = names.look_up(context, context.frame.node.args.args[0].arg)
            kind = getattr(names.look_up(context, "__class__"), "object", None)
            if found := classes.member(context, owner, node.attr, after=kind):
                return found
            raise Diagnostic(f"no base class has a .{node.attr} that a kernel can use.")
    return context.attribute(context.evaluate(node.value), names.mangled(context, node.attr))


def _named(context: Context, node: ast.NamedExpr) -> Value:
    context.bind(node.target, value := context.evaluate(node.value))
    return value


def closure(context: Context, node: ast.Lambda | ast.FunctionDef) -> Value:
    defaults = unpacked(context, [*node.args.defaults, *filter(None, node.args.kw_defaults)])
    return Closure(defaults, node, context.frame.scope, context.frame.function)


def _f_string(context: Context, node: ast.JoinedStr) -> Value:
    values, formats = [], []
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            part = ast.FormattedValue(part, -1)
        values.append(context.evaluate(part.value))
        spec = (
            printing.constant_text(context, context.evaluate(part.format_spec))
            if part.format_spec
            else ""
        )
        if spec is None:
            raise Diagnostic("the format after a colon has to be known while compiling.")
        formats.append((chr(part.conversion) if part.conversion > 0 else "", spec))
    return printing.text(context, values, formats)


def _tuple(context: Context, node: ast.Tuple | ast.Set) -> Value:
    limits.check_tuple(items := unpacked(context, node.elts))
    return Tuple(items, kind=set if isinstance(node, ast.Set) else tuple)


EXPRESSIONS: dict[type, Callable[[Context, Any], Value]] = {
    Computed: lambda context, node: node.compute(),
    ast.Constant: lambda context, node: outer.from_python(context, node.value, "this constant"),
    ast.Name: lambda context, node: names.look_up(context, node.id),
    ast.Attribute: _attribute,
    ast.Tuple: _tuple,
    ast.Set: _tuple,
    ast.List: lambda context, node: identities.new_list(context, unpacked(context, node.elts)),
    ast.Subscript: subscripts.evaluate,
    ast.Call: calls.evaluate,
    ast.BinOp: _bin_op,
    ast.UnaryOp: _unary_op,
    ast.BoolOp: _bool_op,
    ast.Compare: _compare,
    ast.IfExp: _if_exp,
    ast.NamedExpr: _named,
    ast.Lambda: closure,
    ast.JoinedStr: _f_string,
}
