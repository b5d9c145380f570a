"""Joins: where paths meet, each variable gets one type, and each path copies its value in.

After `x = 1` on one path and `x = a[i]` on another, `x` needs a type that holds both. A *form*
describes such a type. It is an ordinary `Value` that serves as a template: only its structure and
types matter, and not the atoms in it. `unify` finds a form that can hold two values, `leaves`
converts a value to a form and lists its atoms, and `rebuild` makes a value from a form and new
atoms.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce

from hetero.compiler.frontend.core.context import Context, Edge, Variables
from hetero.compiler.frontend.core.values import (
    Conflict,
    Diagnostic,
    Estimate,
    Number,
    Record,
    Source,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    describe,
    holding,
    is_none,
    python_int,
)
from hetero.compiler.frontend.numbers import large_ints, promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Draft, integer, unfinished
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL

RESULT = "result "  # not an identifier, so no variable can have this name
# Longer chains of `elif`, `and` and the like are laid out flat, because generated code cannot nest
# without limit.
LONGEST_NESTED_CHAIN = 8
BRANCH_HINT = (
    "Call each function in its own branch, as in `f(x) if k == 0 else g(x)` or with `if` and "
    "`elif`. If one function serves the whole launch, pass it as an argument."
)
_UNSET = Conflict("may be unset here. Assign it on every path.")

Compound = Tuple | Vector | Record


def unify(context: Context, first: Value, second: Value) -> Value:
    """Return a form that can hold either value, or a `Conflict` that says why there is none."""
    match first, second:
        case Conflict(), _:
            return first
        case _, Conflict():
            return second
        case Number(), Number():
            return _unify_numbers(context, first, second)
        case Tuple(), Tuple() if len(first.items) == len(second.items):
            fields = first.fields if first.fields == second.fields else ()
            return _unify_items(context, Tuple(first.items, fields), second)
        case Vector(), Vector() if len(first.items) == len(second.items):
            return _unify_items(context, first, second)
        case Record(), Record() if first[1:] == second[1:]:
            return _unify_items(context, first, second)
        case (Number() | Vector(), View()) | (View(), Number() | Vector()):
            return Conflict(
                f"is {describe(first)} on one path and {describe(second)} on another. "
                "Make the view a value too: row.copy(), or t[()] for a 0-d array."
            )
        case View(), View() if (first.dtype, len(first.shape)) == (second.dtype, len(second.shape)):
            sources = {_source_key(each): each for each in (*first.sources, *second.sources)}
            return first._replace(sources=tuple(sources.values()))
        case Static(), Static() if first.object is second.object:
            return first
        case Static(), Static() if not is_none(first) and not is_none(second):
            return _chosen_by_data(first.object)
    return Conflict(
        f"is {describe(first)} on one path and {describe(second)} on another. "
        "Make it the same kind of thing on both."
    )


def _chosen_by_data(thing: object) -> Conflict:
    if callable(thing):
        return Conflict(f"is a function that is chosen while the kernel runs. {BRANCH_HINT}")
    return Conflict(
        "is a dtype, string, module or list that is chosen while the kernel runs, but it has to be "
        "known while compiling. Use each one in its own branch of an `if`."
    )


def _unify_items(context: Context, first: Compound, second: Compound) -> Value:
    pairs = zip(first.items, second.items, strict=True)
    items = [unify(context, *pair) for pair in pairs]
    return next((each for each in items if isinstance(each, Conflict)), holding(first, items))


def _unify_numbers(context: Context, first: Number, second: Number) -> Value:
    form = promotion.joined(context, first, second)
    for literals in (first.literals, second.literals):
        if literals and form.type.is_python_int and not form.type.part.holds(*literals):
            return Conflict("may hold a constant too large for int64. Wrap it in np.uint64(...).")
    return form


def or_unset(value: Value) -> Value:
    """Return the form of a variable that is either `value` or unset.

    An unset number reads as 0, and an unset view as an empty one.
    """
    if isinstance(value, Compound):
        items = list(map(or_unset, value.items))
        is_lost = isinstance(value, Record) and any(isinstance(each, Conflict) for each in items)
        return _UNSET if is_lost else holding(value, items)
    if isinstance(value, View) and not value.shape:
        return _UNSET
    if isinstance(value, Number) and value.literals:
        return value._replace(literals=(min(value.literals[0], 0), max(value.literals[1], 0)))
    return value


def outline(form: Value) -> Hashable:
    """Return a key by which forms can be compared. It ignores their atoms."""
    match form:
        case Number():
            estimate = form.estimate and (form.estimate.value.type, *form.estimate[2:])
            return form.type, form.literals, estimate, bool(form.is_unsigned)
        case Tuple():
            return tuple(map(outline, form.items)), form.fields
        case Vector() | Record():
            return tuple(map(outline, form.items))
        case View():
            return tuple(map(_source_key, form.sources))
    return type(form).__name__


def leaves(context: Context, value: Value | None, form: Value) -> list[ir.Atom]:
    """Convert `value` to `form`, and return its atoms. An unset variable, None, gives zeros."""
    if isinstance(form, Number):
        if isinstance(value, Number):
            return _number_leaves(context, value, form)
        zeros = (constant(0, form.type.part),) * (2 if form.type.kind == "c" else 1)
        return _number_leaves(context, Number(form.type, zeros), form)
    if isinstance(form, Compound):
        items = value.items if isinstance(value, Compound) else [None] * len(form.items)
        pairs = zip(items, form.items, strict=True)
        return [atom for pair in pairs for atom in leaves(context, *pair)]
    if isinstance(form, View):
        return _view_leaves(context, value if isinstance(value, View) else None, form)
    return []


def _number_leaves(context: Context, number: Number, form: Number) -> list[ir.Atom]:
    if form.is_unsigned:
        is_unsigned = number.is_unsigned or ir.Constant(number.type == promotion.NUMPY_UINT64, BOOL)
        return [promotion.cast(context, number, form.type).atom, is_unsigned]
    atoms = list(promotion.as_operand(context, number, form.type).parts)
    if form.estimate:
        atoms += large_ints.in_type(context, number, form.estimate.value.type)[:2]
    return atoms


def _view_leaves(context: Context, view: View | None, form: View) -> list[ir.Atom]:
    keys = [_source_key(source) for source in form.sources]
    own = {_source_key(source): source for source in view.sources} if view else {}
    selector: ir.Atom = integer(0)
    for number, key in enumerate(own if view else ()):
        assert view is not None
        is_chosen = context.emit("equal", view.selector, number)
        place = integer(keys.index(key))
        selector = context.emit("select", is_chosen, place, selector) if number else place
    atoms = [selector, *(view.shape if view else [integer(0)] * len(form.shape))]
    for key, source in zip(keys, form.sources, strict=True):
        blank = [integer(0)] * len(source.starts) + [integer(1)] * len(source.steps)
        atoms += [*own[key].starts, *own[key].steps] if key in own else blank
    return atoms


def rebuild(form: Value, atoms: Iterator[ir.Atom]) -> Value:
    """Return a value of this form. It takes its atoms in the order in which `leaves` gives them."""

    def take(count: int) -> tuple[ir.Atom, ...]:
        return tuple(next(atoms) for _ in range(count))

    match form:
        case Number() if form.is_unsigned:
            return form._replace(parts=take(1), is_unsigned=next(atoms))
        case Number(estimate=Estimate() as estimate):
            parts, (value, is_huge) = take(1), take(2)
            return form._replace(
                parts=parts, estimate=estimate._replace(value=value, is_huge=is_huge)
            )
        case Number():
            return form._replace(parts=take(2 if form.type.kind == "c" else 1))
        case Tuple() | Vector() | Record():
            return holding(form, (rebuild(item, atoms) for item in form.items))
        case View():
            selector, shape = next(atoms), take(len(form.shape))
            sources = [
                source._replace(starts=take(len(source.starts)), steps=take(len(source.steps)))
                for source in form.sources
            ]
            before = (*zip(shape, form.shape, strict=True), *form.before_join)
            return View(form.dtype, shape, tuple(sources), selector, before)
    return form


def merge(context: Context, edges: Sequence[Edge], before: Variables) -> Variables:
    """Return the variables after `edges` meet.

    Call this after adding the statement that holds the edges, since it emits code that follows that
    statement.
    """
    # A value always leaves a loop through a mutable variable. SIMD lanes may leave in different
    # rounds, and each must keep the value from its own last round.
    leaves_loop = any(edge.loop_depth > context.loop_depth for edge in edges)
    merged: Variables = {}
    for edge in edges:
        merged |= edge.variables
    ways = [edge.variables for edge in edges] + [before] * leaves_loop
    differing = {name for way in ways for name in merged if way.get(name) is not merged[name]}
    for name in [each for each in merged if each in differing]:
        values = [edge.variables.get(name) for edge in edges]
        merged[name] = _merge_one(context, name, edges, values, leaves_loop)
    return merged


def _merge_one(
    context: Context, name: str, edges: Sequence[Edge], values: list[Value | None], force: bool
) -> Value:
    """Merge one variable. With `force`, even an atom that all paths share is copied."""
    present = [value for value in values if value is not None]
    form = reduce(lambda first, second: unify(context, first, second), present)
    if len(present) < len(values):
        form = or_unset(form)
    rows = []
    for edge, value in zip(edges, values, strict=True):
        with context.into(edge.place):
            rows.append(leaves(context, value, form))
    atoms = []
    for column in zip(*rows, strict=True):
        is_fixed = not force or isinstance(column[0], ir.Constant | ir.Input)
        if is_fixed and len(set(column)) == 1:
            atoms.append(column[0])
            continue
        variable = ir.Variable(name, column[0].type, mutable=True, is_join=not force)
        for edge, atom in zip(edges, column, strict=True):
            with context.into(edge.place):
                context.assign(variable, atom)
        atoms.append(context.read(variable))
    return rebuild(form, iter(atoms))


def choose(
    context: Context,
    condition: ir.Atom,
    if_true: Callable[[], Value],
    if_false: Callable[[], Value],
) -> Value:
    """Translate `if_true() if condition else if_false()`. Only the chosen side runs."""
    if isinstance(condition, ir.Constant):
        return if_true() if condition.value else if_false()
    drafts: list[Draft] = [[], []]
    edges = []
    for draft, side in zip(drafts, (if_true, if_false), strict=True):
        with context.into(draft):
            edges.append(context.edge({RESULT: side()}))
    context.add(ir.If(condition, *map(unfinished, drafts)))
    return usable(merge(context, edges, {})[RESULT], "this")


def by_signedness(context: Context, compute: Callable[..., Value], *numbers: Number) -> Value:
    """Return `compute(*numbers)`, where a number may be a uint64 or a Python int at run time.

    Each such number gets a branch, so that `compute` sees only numbers of one definite type.
    """
    for place, number in enumerate(numbers):
        if number.is_unsigned:
            readings = (
                promotion.cast(context, number, promotion.NUMPY_UINT64),
                python_int(number.atom),
            )
            sides = [
                partial(
                    by_signedness, context, compute, *numbers[:place], each, *numbers[place + 1 :]
                )
                for each in readings
            ]
            return choose(context, number.is_unsigned, *sides)
    return compute(*numbers)


def pick(context: Context, items: Sequence[Value], index: ir.Atom) -> Value:
    """Return `items[index]`. The index must be in range, but need not be constant."""
    if isinstance(index, ir.Constant):
        return items[int(index.value)]
    form = usable(reduce(lambda *pair: unify(context, *pair), items), "an item of this tuple")
    atoms = leaves(context, items[0], form)
    for number, item in enumerate(items[1:], start=1):
        is_chosen = context.emit("equal", index, number)
        pairs = zip(leaves(context, item, form), atoms, strict=True)
        atoms = [context.emit("select", is_chosen, *pair) for pair in pairs]
    return rebuild(form, iter(atoms))


def usable(value: Value, subject: str) -> Value:
    """Return `value`, or raise its error if it is a `Conflict`."""
    if isinstance(value, Conflict):
        raise Diagnostic(f"{subject} {value.reason}")
    return value


def _source_key(source: Source) -> Hashable:
    return source.buffer, source.axes
