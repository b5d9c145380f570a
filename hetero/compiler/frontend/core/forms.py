"""Forms: the one type that a variable gets where paths meet.

After `x = 1` on one path and `x = a[i]` on another, `x` needs a type that holds both. A *form*
describes such a type. It is an ordinary `Value` that serves as a template: only its structure and
types matter, and not the atoms in it. `unify` finds a form that can hold two values, `leaves`
converts a value to a form and lists its atoms, and `rebuild` makes a value from a form and new
atoms.
"""

import enum
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from hetero.compiler.frontend.core import ownership
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import (
    FALSE,
    NEVER,
    NONE,
    Closure,
    Compound,
    Conflict,
    Estimate,
    Identity,
    Instance,
    Iteration,
    Lazy,
    Maybe,
    Number,
    OneOf,
    Partial,
    PushIterator,
    Record,
    Source,
    Static,
    Tuple,
    Value,
    Vector,
    View,
    buffers_in,
    describe,
    holding,
    is_none,
    python_bool,
    vector_shape,
)
from hetero.compiler.frontend.numbers import large_ints, promotion
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import integer
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL

BRANCH_HINT = (
    "Call each function in its own branch, as in `f(x) if k == 0 else g(x)` or with `if` and "
    "`elif`. If one function serves the whole launch, pass it as an argument."
)
_UNSET = Conflict("may be unset here. Assign it on every path.")


def unify(context: Context, first: Value, second: Value) -> Value:
    """Return a form that can hold either value, or a `Conflict` that says why there is none."""
    if first is NEVER or second is NEVER:
        other = second if first is NEVER else first
        return other if other is NEVER else unify(context, other, other)
    match first, second:
        case Number(), Number():
            return _unify_numbers(context, first, second)
        case Conflict(), _:
            return first
        case _, Conflict():
            return second
        case Static(), Static() if first.object is second.object:
            return first
        case (Maybe() | Static(None), _) | (_, Maybe() | Static(None)):
            return _unify_with_none(context, first, second)
        case Vector() | View() | Lazy(), Vector() | View() | Lazy():
            return _unify_arrays(context, first, second)
        case (Number(literals=(0, 0)), Vector() as vector) | (
            Vector() as vector,
            Number(literals=(0, 0)),
        ):
            return unify(context, vector, vector)  # a total that nothing has been added to yet
        case Tuple(), Tuple() if len(first.items) == len(second.items):
            return _unify_tuples(context, first, second)
        case Instance(), Instance() if first[1:3] == second[1:3]:
            # A field that has no one type is an error only where that field is read.
            items = tuple(map(partial(unify, context), first.items, second.items))
            return first._replace(items=items, identity=_either(first.identity, second.identity))
        case Static() | OneOf(), Static() | OneOf() if _options(first) and _options(second):
            options = {(type(e), e): e for e in (*_options(first), *_options(second))}
            return OneOf(tuple(options.values()), integer(0))
        case Iteration() | PushIterator(), _:
            return Conflict(
                "is an iterator that is made on another path. Make it where it is used."
            )
    if isinstance(first, Compound) and type(first) is type(second) and first[1:] == second[1:]:
        assert isinstance(second, Compound)
        if len(first.items) == len(second.items):
            return _unify_items(context, first, second)
    if all(isinstance(each, Static | Partial | Closure) for each in (first, second)):
        return _chosen_by_data(first)
    return _mismatch(first, second)


def _mismatch(first: Value, second: Value) -> Conflict:
    cure = "Make it the same kind of thing on both."
    if {type(first), type(second)} == {Number, View} and not getattr(first, "shape", ()):
        cure += " A 0-d array gives its number as t[()]."
    elif {type(first), type(second)} in ({Number, Vector}, {Number, Lazy}):
        cure += " Start a sum of arrays from np.zeros(...), as in sum(..., np.zeros(3))."
    elif isinstance(first, Tuple) and first.kind is list:
        cure = "A list's length has to be known while compiling. Use an array and a count."
    elif isinstance(first, Instance) and isinstance(second, Instance):
        cure = "Use one class, with a field that says which kind it is."
    return Conflict(f"is {describe(first)} on one path and {describe(second)} on another. {cure}")


def _chosen_by_data(value: Value) -> Conflict:
    if not isinstance(value, Static) or callable(value.object):
        return Conflict(f"is a function that is chosen while the kernel runs. {BRANCH_HINT}")
    return Conflict(
        "is a dtype, module or list that is chosen while the kernel runs, but it has to be "
        "known while compiling. Use each one in its own branch of an `if`."
    )


def _options(value: Value) -> tuple[object, ...]:
    """Return the strings or members of an Enum that a value may be, or () for any other value."""
    if isinstance(value, Static) and isinstance(value.object, str | enum.Enum):
        return (value.object,)
    return value.options if isinstance(value, OneOf) else ()


def _either(first: Identity | None, second: Identity | None) -> Identity | None:
    if not (first and second):
        return None
    return Identity(first.origins | second.origins, first.serial, first.is_given or second.is_given)


def _unify_with_none(context: Context, first: Value, second: Value) -> Value:
    present = [e.items[1] if isinstance(e, Maybe) else e for e in (first, second) if not is_none(e)]
    form = or_unset(unify(context, present[0], present[-1]))
    return form if isinstance(form, Conflict) else Maybe((FALSE, form))


def _unify_tuples(context: Context, first: Tuple, second: Tuple) -> Value:
    if first.kind is second.kind:
        form = Tuple(
            first.items, first.fields, first.kind, _either(first.identity, second.identity)
        )
    elif issubclass(first.kind, tuple) and issubclass(second.kind, tuple):
        form = Tuple(first.items, first.fields if first.fields == second.fields else ())
    else:
        return _mismatch(first, second)
    return _unify_items(context, form, second)


def _unify_arrays(context: Context, first: Vector | View | Lazy, second: Value) -> Value:
    """Two views stay a view. A view and a vector give a vector, which notes what it has loaded."""
    if isinstance(first, View) and isinstance(second, View):
        if (first.dtype, len(first.shape)) != (second.dtype, len(second.shape)):
            return _mismatch(first, second)
        sources = {_source_key(each): each for each in (*first.sources, *second.sources)}
        shape = tuple(map(partial(_either_length, context), first.shape, second.shape))
        return first._replace(shape=shape, sources=tuple(sources.values()))
    one, other = _as_vector(context, first), _as_vector(context, second)
    if not (one and other and vector_shape(one) == vector_shape(other)):
        return _mismatch(first, second)._replace(sites=ownership.sites_of(first, second))
    is_computed = one.is_computed and other.is_computed
    form = Vector(
        one.items, one.origins | other.origins, one.readings | other.readings, is_computed
    )
    return _unify_items(context, form, other)


def _either_length(context: Context, first: ir.Atom, second: ir.Atom) -> ir.Atom:
    """In a form, a length that is a constant or an input is the same on every path."""
    if first == second or not is_fixed(first):
        return first
    context.guesses[length := ir.Variable("length", first.type)] = first
    return length


def is_fixed(atom: ir.Atom) -> bool:
    return isinstance(atom, ir.Constant | ir.Input)


def _as_vector(context: Context, value: Value) -> Vector | None:
    if isinstance(value, View):
        with context.into():
            loaded = context.loaded(value)
        if isinstance(loaded, Vector):
            return loaded._replace(readings=ownership.readings_of(context, buffers_in(value)))
    return value if isinstance(value, Vector) else None


def _unify_items(context: Context, first: Compound, second: Compound) -> Value:
    pairs = zip(first.items, second.items, strict=True)
    items = [unify(context, *pair) for pair in pairs]
    return next((each for each in items if isinstance(each, Conflict)), holding(first, items))


def _unify_numbers(context: Context, first: Number, second: Number) -> Value:
    form = promotion.joined(context, first, second)
    for literals in (first.literals, second.literals):
        if literals and form.type.is_python_int and not form.type.part.holds(*literals):
            return Conflict("may hold a constant too large for int64. Wrap it in np.uint64(...).")
    return form._replace(enum=first.enum) if first.enum and first.enum is second.enum else form


def or_unset(value: Value) -> Value:
    """Return the form of a variable that is either `value` or unset.

    An unset number reads as 0, and an unset view as an empty one.
    """
    if isinstance(value, Compound):
        items = list(map(or_unset, value.items))
        is_lost = isinstance(value, Record) and any(isinstance(each, Conflict) for each in items)
        return _UNSET if is_lost else holding(value, items)
    if isinstance(value, View):
        shape = tuple(ir.Variable("length", e.type) if is_fixed(e) else e for e in value.shape)
        return value._replace(shape=shape) if shape else _UNSET
    if isinstance(value, Number) and value.literals:
        return value._replace(literals=(min(value.literals[0], 0), max(value.literals[1], 0)))
    return value


def outline(form: Value) -> Hashable:
    """Return a key by which forms can be compared. It ignores their atoms."""
    match form:
        case Number():
            estimate = form.estimate and (form.estimate.value.type, *form.estimate[2:])
            return form.type, form.literals, estimate, bool(form.is_unsigned), form.enum
        case Tuple() | Instance():
            identity = form.identity and form.identity._replace(serial=integer(0))
            return tuple(map(outline, form.items)), form.fields, form.kind, identity
        case Vector():
            return tuple(map(outline, form.items)), *form[1:]
        case View():
            return tuple(map(_source_key, form.sources)), tuple(map(is_fixed, form.shape))
        case OneOf():
            return form.options
    return type(form).__name__, *map(outline, getattr(form, "items", ()))


def leaves(context: Context, value: Value | None, form: Value) -> list[ir.Atom]:
    """Convert `value` to `form`, and return its atoms. An unset variable, None, gives zeros."""
    if isinstance(form, Number):
        if isinstance(value, Number):
            return _number_leaves(context, value, form)
        zeros = (constant(0, form.type.part),) * (2 if form.type.kind == "c" else 1)
        return _number_leaves(context, Number(form.type, zeros), form)
    if isinstance(form, Compound):
        pairs = zip(_items_for(context, value, form), form.items, strict=True)
        atoms = [atom for pair in pairs for atom in leaves(context, *pair)]
        if getattr(form, "identity", None):
            identity = getattr(value, "identity", None)
            atoms.append(identity.serial if identity else integer(-1))
        return atoms
    if isinstance(form, View):
        return _view_leaves(context, value if isinstance(value, View) else None, form)
    if isinstance(form, OneOf):
        places = {(type(each), each): integer(place) for place, each in enumerate(form.options)}
        own = [places[type(each), each] for each in _options(value or NONE)] or [integer(0)]
        return [_looked_up(context, own, getattr(value, "chosen", integer(0)))]
    return []


def _items_for(context: Context, value: Value | None, form: Compound) -> Sequence[Value | None]:
    if isinstance(form, Maybe) and not isinstance(value, Maybe):
        is_there = value is not None and not is_none(value)
        return python_bool(is_there), value if is_there else None
    if isinstance(value, View):
        value = context.loaded(value)
    if isinstance(value, Compound):
        return value.items
    # A total that starts as a plain 0 may become a vector.
    return [value if isinstance(value, Number) else None] * len(form.items)


def _looked_up(context: Context, table: Sequence[ir.Atom], index: ir.Atom) -> ir.Atom:
    found = table[0]
    for number, entry in enumerate(table[1:], start=1):
        found = context.emit("select", context.emit("equal", index, number), entry, found)
    return found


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
    places = [integer(keys.index(key)) for key in own]
    selector = _looked_up(context, places, view.selector) if view else integer(0)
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
        case Tuple(identity=Identity() as identity) | Instance(identity=Identity() as identity):
            items = tuple(rebuild(item, atoms) for item in form.items)
            return form._replace(items=items, identity=identity._replace(serial=next(atoms)))
        case OneOf():
            return form._replace(chosen=next(atoms))
        case View():
            selector, pairs = next(atoms), zip(form.shape, take(len(form.shape)), strict=True)
            shape = tuple(old if is_fixed(old) else new for old, new in pairs)
            sources = [
                source._replace(starts=take(len(source.starts)), steps=take(len(source.steps)))
                for source in form.sources
            ]
            return View(form.dtype, shape, tuple(sources), selector)
    if isinstance(form, Compound):
        return holding(form, (rebuild(item, atoms) for item in form.items))
    return form


def _source_key(source: Source) -> Hashable:
    return source.buffer, source.axes
