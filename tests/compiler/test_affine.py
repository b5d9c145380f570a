"""The affine analysis against brute force, on random IR whose integers wrap."""

import itertools
import math
import random
from collections import Counter

import pytest

from hetero.compiler.analysis.affine import Affine, split_index
from hetero.compiler.analysis.integers.symbolic import Factor, formula
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze, integer
from hetero.compiler.ir.types import INT32, INT64, UINT32, UINT64, Type
from hetero.compiler.kernel_ir import launch_axes

AXES = launch_axes(2, None)
IDS = [axis.id for axis in AXES]
TABLE, COUNTS, OUT = (ir.Buffer(name, name, INT64) for name in ("table", "counts", "out"))
SIZE = ir.Input("size", INT64, key="size")
TYPES = [INT64] * 4 + [INT32, INT32, UINT32, UINT64, Type("i", 8)]
NUMBERS = [1, 2, 3, 4, -1, -8, 100, 2**30, 2**31 - 1, 2**62, 2**63 - 1]
OPERATIONS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "minimum": min,
    "negative": lambda a: -a,
    "convert": lambda a: a,
    "copy": lambda a: a,
}


def wrapped(value, type):
    return (value - type.lowest) % 2**type.bits + type.lowest


def random_body(choose, atoms, depth):
    """The last of `atoms` are the likeliest operands, so that chains grow long."""
    atoms, body = list(atoms), []
    for _ in range(8):
        first, kind = choose(atoms[-3:] * 3 + atoms), choose([*OPERATIONS, "add", "load", "other"])
        result = ir.Variable("t", choose(TYPES) if kind == "convert" else first.type)
        if kind in OPERATIONS:
            number = ir.Constant(wrapped(choose(NUMBERS), first.type), first.type)
            pair = (first, choose([number, choose([e for e in atoms if e.type == first.type])]))
            is_unary = kind in ("negative", "convert", "copy")
            given = pair[:1] if is_unary else pair[:: choose([1, -1])]
            body.append(ir.Assign(result, kind, given, cannot_wrap=choose([False, True])))
        elif kind == "load":
            result = ir.Variable("loaded", INT64)
            body.append(ir.Load(choose([TABLE, COUNTS]), (first,), result))
        elif depth and first.type == INT64 and not first.mutable:
            start, stop, counter = (ir.Variable(name, INT64) for name in ("start", "stop", "k"))
            step, inner = choose([1, 2, -3]), random_body(choose, [*atoms, counter], depth - 1)
            body.append(ir.Assign(start, "copy", (first,)))
            body.append(ir.Assign(stop, "add", (start, integer(3 * step))))
            body.append(ir.For(counter, start, stop, step, inner))
            continue
        else:
            result = choose([e for e in atoms if e.mutable])
            body.append(ir.Assign(result, "add", (result, choose([integer(1), *IDS]))))
        atoms.append(result)
        body.append(ir.Store(choose([OUT, COUNTS]), (result,), integer(0)))
    return tuple(body)


def run(body, values, place, seen):
    """Note the values at each store. Return False once an operation breaks its `cannot_wrap`."""

    def value(atom):
        return atom.value if isinstance(atom, ir.Constant) else values[atom]

    for statement in body:
        match statement:
            case ir.Assign(result, operation, atoms, cannot_wrap):
                exact = OPERATIONS[operation](*map(value, atoms))
                values[result] = wrapped(exact, result.type)
                if cannot_wrap and operation != "convert" and values[result] != exact:
                    return False
            case ir.Load(buffer, (index,), result):
                values[result] = value(index) ** 2 % 11 if buffer is TABLE else len(seen)
            case ir.Store():
                seen[statement, frozenset(place.items())] = dict(values)
            case ir.For(counter, start, stop, step, inner):
                for round, values[counter] in enumerate(range(value(start), value(stop), step)[:3]):
                    if not run(inner, values, place | {counter: round}, seen):
                        return False
    return True


def check_store(affine, store, place, seen, checked):
    (index,), values = store.indices, seen[store, frozenset(place.items())]
    terms = affine.terms(index)
    total = sum(weight * values.get(atom, 1) for atom, weight in terms.items())
    assert (total - values[index]) % 2**64 == 0
    divisor = affine.divisor(index, {SIZE: 4})
    assert values[index] % divisor == 0
    checked.update(sums=len(terms) > 1, divisors=divisor > 1)
    for variable, number in place.items():
        step = affine.steps(store)[0].get(variable, 0)
        neighbour = seen.get((store, frozenset((place | {variable: number + 1}).items())))
        if neighbour and step is not None:
            assert (neighbour[index] - values[index] - step) % 2**64 == 0
            checked.update(["steps" if step else "independent"])


def test_steps_terms_and_divisors_are_true():
    checked = Counter()
    for seed in range(150):
        total, seen = ir.Variable("total", INT64, mutable=True), {}
        body = random_body(random.Random(seed).choice, [total, SIZE, *IDS], 2)
        body += (ir.Store(COUNTS, (SIZE,), total),)  # so its loads may give anything
        for ids in itertools.product((0, 1, 127, 128), (2**31 - 1, 2**31)):
            place = dict(zip(IDS, ids, strict=True))
            run(body, place | {SIZE: 12, total: 0}, place, seen)
        affine = Affine(body, AXES)
        for store, place in seen:
            check_store(affine, store, dict(place), seen, checked)
    assert min(checked[each] for each in ("sums", "divisors", "steps", "independent")) > 1000


def test_an_access_names_the_ids_and_loops_that_it_depends_on():
    builder, (i, j), k = Builder(), IDS, ir.Variable("k", INT64)
    with builder.inside(ir.For(k, integer(0), SIZE, 2, ())):
        row = builder.emit("add", builder.emit("multiply", 3, i), k)
        indices = (row, builder.load(TABLE, j), builder.emit("multiply", i, SIZE), SIZE)
        builder.draft.append(store := ir.Store(OUT, indices, k))
    steps = Affine(freeze(builder.draft), AXES).steps(store)
    assert steps == [{i: 3, k: 2}, {j: None}, {i: None}, {}]


@pytest.mark.parametrize("operation", ["add", "multiply"])
def test_a_long_chain_needs_neither_deep_recursion_nor_exponential_time(operation):
    builder = Builder()
    index = builder.emit("multiply", IDS[0], 2)
    for _ in range(5000):
        index = builder.emit(operation, index, index)
    builder.draft.append(store := ir.Store(OUT, (index,), index))
    affine = Affine(freeze(builder.draft), AXES)
    assert affine.steps(store) == [{IDS[0]: None}]
    assert 2**32 % affine.divisor(index, {}) == 0


def test_a_split_index_adds_up_to_the_index():
    i, j, other = (Factor(name, 0, 99, is_local=True) for name in ("i", "j", "other"))
    factors, choose = [i, j, other, Factor("n", 0, 99), 2, -1], random.Random(0).choice
    for _ in range(300):
        products = ([formula(choose(factors)) for _ in range(choose([1, 2]))] for _ in range(3))
        index = sum((math.prod(each, start=formula(1)) for each in products), formula(0))
        steps, rest = split = split_index(index, (i, j))
        assert sum((step * formula(key) for key, step in steps.items()), rest) == index
        assert all(step.is_fixed for step in steps.values())
        for key, step in split.constant_steps.items():
            at = {"i": 5, "j": 7, "other": 3, "n": 11}
            moved = at | {key: at[key] + 1, "other": 4}
            assert index.evaluate(moved.get) - index.evaluate(at.get) == step
