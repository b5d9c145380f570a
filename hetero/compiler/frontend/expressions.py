"""One function for each kind of Python expression."""

import ast
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from hetero.compiler.frontend import (
    arithmetic,
    atomics,
    casts,
    functions,
    groups,
    joins,
    names,
    records,
    rows,
    vectors,
    views,
)
from hetero.compiler.frontend.casts import condition
from hetero.compiler.frontend.context import Context
from hetero.compiler.frontend.values import (
    NONE,
    Handler,
    Method,
    Number,
    Record,
    Refusal,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    is_none,
)
from hetero.compiler.frontend.views import as_number
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import BOOL
from hetero.compiler.signature import PYTHON_BOOL

Result = TypeVar("Result")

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
_HANDLERS = functions.HANDLERS | groups.HANDLERS | atomics.HANDLERS | vectors.HANDLERS
ITERATORS = (range, enumerate, zip, reversed)
_INSTEAD = {
    **dict.fromkeys(("zeros", "empty", "ones", "full"), "Use ht.private_array(shape, dtype)."),
    "array": "Use ht.vector(x, y, ...), or a tuple.",
    "random": names.RANDOM_HINT,
}


def ufunc_name(operator: ast.AST) -> str:
    if type(operator) not in _UFUNCS:
        raise Refusal(_OTHER_OPERATORS[type(operator)])
    return _UFUNCS[type(operator)]


def binary(context: Context, operator: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(operator, ast.MatMult):
        return vectors.dot(context, left, right)
    name = ufunc_name(operator)
    if name == "add" and isinstance(left, Tuple) and isinstance(right, Tuple):
        return Tuple(left.items + right.items)
    return _operate(context, name, left, right)


def _operate(context: Context, name: str, *values: Value) -> Value:
    def on_numbers(*numbers: Value) -> Value:
        return arithmetic.operate(context, name, *views.as_numbers(context, numbers))

    return vectors.elementwise(context, on_numbers, *values)


def test(context: Context, node: ast.expr) -> ir.Atom:
    """The truth of an expression. The operands of `and` and `or` need no common type here."""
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
    first = operands[0]()
    if len(operands) == 1:
        return first
    if isinstance(first, View):
        first = as_number(context, first)
    truth = condition(context, first)
    if isinstance(first, Number) and first.type.kind == "b":
        first = Number(first.type, (ir.Constant(not is_and, BOOL),))  # all it can be, if it stays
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
        name = ufunc_name(operator)
        values.append(context.evaluate(right))
        return _compare_pair(context, name, values[-2], values[-1])

    pairs = zip(node.ops, node.comparators, strict=True)
    return _short_circuit(context, True, [partial(link, *pair) for pair in pairs])


def _compare_pair(context: Context, name: str, left: Value, right: Value) -> Value:
    equal: ir.Atom
    if name not in ("equal", "not_equal"):
        if isinstance(left, Tuple) and isinstance(right, Tuple):
            raise Refusal("tuples have no order in a kernel. Compare them item by item.")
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
    return _operate(context, ufunc_name(node.op), context.evaluate(node.operand))


def _bin_op(context: Context, node: ast.BinOp) -> Value:
    chain = [node]  # a long sum leans left: walk down it, to spare Python's stack
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = context.evaluate(chain[-1].left)
    for link in reversed(chain):
        context.point_at(link)
        value = binary(context, link.op, value, context.evaluate(link.right))
    return value


def _if_exp(context: Context, node: ast.IfExp) -> Value:
    truth = test(context, node.test)
    context.point_at(node)
    sides = [partial(_side, context, side) for side in (node.body, node.orelse)]
    return joins.choose(context, truth, *sides)


def _side(context: Context, node: ast.expr) -> Value:
    return records.read(context, context.evaluate(node))


def items_of(context: Context, value: Value, expected: int | None = None) -> list[Value] | None:
    """What unpacking gives, if it can be unpacked."""
    if isinstance(value, Tuple | Vector):
        return list(value.items)
    if isinstance(value, Record) and value.rank:
        return list(records.parts(context, value))
    if isinstance(value, Record):
        return [records.read(context, each) for each in value.items]
    if not isinstance(value, View) or not rows.is_vector(value):
        return None
    return [records.read(context, each) for each in rows.parts(context, value, expected)]


def unpacked(context: Context, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(context.evaluate(node))
        elif (items := items_of(context, value := context.evaluate(node.value))) is not None:
            values += items
        else:
            raise Refusal(f"`*` unpacks only tuples, rows and records, not {describe(value)}.")
    return tuple(values)


def select(context: Context, view: View, node: ast.expr) -> tuple[View, bool]:
    """The part of `view` that a subscript names, and whether that is an element."""
    subscripts = subscripts_of(context, node, len(view.shape))
    part = views.subscript(context, view, subscripts)
    return part, not part.shape and not any(map(views.is_ellipsis, subscripts))


def of_record(context: Context, record: Record, node: ast.expr) -> Value:
    """A field, by name or by number, or else some of an array's records."""
    subscripts = subscripts_of(context, node, record.rank)
    only = subscripts[0] if len(subscripts) == 1 else None
    is_name = isinstance(only, Static) and isinstance(only.object, str)
    if is_name or record.is_copy or (isinstance(only, Number) and not record.rank):
        return record.items[records.place_of(record, only)]
    return records.subscript(context, record, subscripts)


def subscripts_of(context: Context, node: ast.expr, rank: int) -> list[views.Subscript]:
    nodes = node.elts if isinstance(node, ast.Tuple) else [node]
    subscripts: list[views.Subscript] = []
    for each in nodes:
        subscripts += (
            [_slice(context, each)] if isinstance(each, ast.Slice) else unpacked(context, [each])
        )
    if not isinstance(node, ast.Tuple) and isinstance(only := subscripts[0], Tuple):
        if only.is_id and len(only.items) > rank:
            raise Refusal(
                f"{len(only.items)} ids cannot index a {rank}-D array. {views.NUMBA_HINT}"
            )
        return list(only.items)
    return subscripts


def _slice(context: Context, node: ast.Slice) -> views.Slice:
    ends = (node.lower, node.upper, node.step)
    if not any(ends):
        return views.EVERYTHING
    return views.Slice(*(context.evaluate(end) if end else NONE for end in ends))


def _subscript(context: Context, node: ast.Subscript) -> Value:
    owner = context.evaluate(node.value)
    if isinstance(owner, View):
        part, is_element = select(context, owner, node.slice)
        return views.load(context, part) if is_element else part
    if isinstance(owner, Record):
        return records.read(context, of_record(context, owner, node.slice))
    if isinstance(owner, Tuple):
        if isinstance(node.slice, ast.Slice):
            return _item(context, owner, _slice(context, node.slice))
        return _item(context, owner, context.evaluate(node.slice))
    keys = subscripts_of(context, node.slice, rows.rank_of(owner))
    if not isinstance(owner, Vector) and (keys or not isinstance(owner, Number)):
        raise Refusal(f"{describe(owner)} cannot be indexed. Only arrays and tuples can.")
    return _of_value(context, owner, keys)


def _of_value(context: Context, owner: Value, keys: list[views.Subscript]) -> Value:
    if not keys:
        return owner
    if not isinstance(owner, Vector):
        raise Refusal("these are too many indices for this vector.")
    part = _item(context, owner, keys[0])
    if isinstance(keys[0], views.Slice) and isinstance(part, Vector):
        return Vector(tuple(_of_value(context, each, keys[1:]) for each in part.items))
    return _of_value(context, part, keys[1:])


def _item(context: Context, owner: Tuple | Vector, key: views.Subscript) -> Value:
    if not isinstance(key, views.Slice):
        return views.tuple_item(context, owner, views.as_index(context, key))
    items = owner.items[constant_slice(context, key)]
    if isinstance(owner, Vector) and not items:
        raise Refusal("this slice of a vector is empty.")
    return type(owner)(items)


def constant_slice(context: Context, bounds: views.Slice) -> slice:
    ends = [None if is_none(end) else views.as_index(context, end) for end in bounds]
    if any(isinstance(end, ir.Variable) for end in ends) or getattr(ends[2], "value", 1) == 0:
        raise Refusal("this slice needs constant bounds, and a step other than zero.")
    return slice(*(getattr(end, "value", None) for end in ends))


def keywords_of(context: Context, node: ast.Call) -> dict[str, Value]:
    if any(each.arg is None for each in node.keywords):
        raise Refusal("`**` is not supported in a call. Name each argument.")
    return {str(each.arg): context.evaluate(each.value) for each in node.keywords}


def _call(context: Context, node: ast.Call) -> Value:
    callee = context.evaluate(node.func)
    name = ast.unparse(node.func)
    if isinstance(callee, Method):
        values = (callee.owner, *unpacked(context, node.args))
        return call(context, callee.handler, name, values, keywords_of(context, node))
    function = callee.object if isinstance(callee, Static) else None
    handler = _handler(function, name)
    values, keywords = unpacked(context, node.args), keywords_of(context, node)

    def on(*given: Value) -> Value:
        return call(context, handler, name, given, keywords)

    is_elementwise = function is not np.matmul and vectors.works_on_vectors(function)
    return vectors.elementwise(context, on, *values) if is_elementwise else on(*values)


def call(
    context: Context,
    handler: Callable[..., Result],
    name: str,
    values: Sequence[Any],
    keywords: dict[str, Value],
) -> Result:
    try:
        return handler(context, *values, **keywords)
    except TypeError:
        try:  # Was it the call that did not fit? Asking first would slow every call down.
            inspect.signature(handler).bind(context, *values, **keywords)
        except TypeError as mismatch:
            raise Refusal(f"{name}() in a kernel: {mismatch}.") from None
        raise


def _handler(function: Any, name: str) -> Handler:
    if function in _HANDLERS:
        return _HANDLERS[function]
    if isinstance(function, type) and issubclass(function, np.number | np.bool):
        return partial(casts.cast_to, np.dtype(function))
    if isinstance(function, FunctionType) and not str(function.__module__).startswith("numpy."):
        return lambda context, /, *values, **keywords: context.inline(function, *values, **keywords)
    if any(function is each for each in ITERATORS):
        raise Refusal(f"{name}() can be used only at the head of a `for` loop.")
    if cure := _INSTEAD.get(getattr(function, "__name__", "")):
        raise Refusal(f"`{name}` cannot be called in a kernel. {cure}")
    raise Refusal(
        f"`{name}` cannot be called in a kernel. Kernels call plain Python functions, math, cmath "
        "and NumPy's ufuncs on single numbers. Write a loop, or compute it before the launch."
    )


def _constant(context: Context, node: ast.Constant) -> Value:
    return names.from_python(context, node.value, repr(node.value))


EXPRESSIONS: dict[type, Callable[[Context, Any], Value]] = {
    ast.Constant: _constant,
    ast.Name: lambda context, node: names.look_up(context, node.id),
    ast.Attribute: lambda context, node: names.attribute(
        context, context.evaluate(node.value), node.attr
    ),
    ast.Tuple: lambda context, node: Tuple(unpacked(context, node.elts)),
    ast.Subscript: _subscript,
    ast.Call: _call,
    ast.BinOp: _bin_op,
    ast.UnaryOp: _unary_op,
    ast.BoolOp: _bool_op,
    ast.Compare: _compare,
    ast.IfExp: _if_exp,
}
