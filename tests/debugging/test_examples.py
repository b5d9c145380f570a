"""The examples raise no alarm, and each mistake that is planted in them is found."""

import ast
import copy
import inspect

import numpy as np
import pytest

import hetero as ht
from benchmarks.programs import with_hetero
from benchmarks.programs.problems import PROGRAMS, Problem
from examples import (
    histogram,
    material_points,
    matrix_multiply,
    median_filter,
    monte_carlo,
    nbody,
    path_tracer,
    transpose,
)
from tests.conformance.harness import values
from tests.helpers import define

A, PIXELS = values(np.float32, (40, 40), 0, 1), values(np.uint8, 40_000, high=256)


def particles():
    return material_points.Particles(*material_points.snowball(20))


RUNS = {
    (histogram, "count_in_groups"): lambda: histogram.histogram(PIXELS, in_groups=True),
    (histogram, "count"): lambda: histogram.histogram(PIXELS),
    (matrix_multiply, "tiled_product"): lambda: matrix_multiply.multiply(A, A),
    (nbody, "accelerate"): lambda: nbody.accelerations(np.tile(A[:3], 4), A[:4].ravel()),
    (transpose, "tiled_transpose"): lambda: transpose.transpose(A),
    (monte_carlo, "sample"): lambda: monte_carlo.integrate(monte_carlo.ripple, 1000),
    (median_filter, "median"): lambda: median_filter.despeckle(A.reshape(4, 10, 40)),
    (path_tracer, "trace"): lambda: path_tracer.render((6, 10), 1),
    (material_points, "gather"): lambda: material_points.gather[20](
        particles(), values(np.float32, (10, 10, 10, 4)), 1e-3
    ),
}
IDS = {"i", "j", "p", "x", "y", "z", "local", "left", "top", "row", "column", "ht.group_id()"}


def replacements(node):
    """Yield a part of a statement, and the text to put in its place."""
    text = ast.unparse(node)
    if text == "ht.barrier()" and isinstance(node, ast.Expr):
        yield node, "pass"
    elif text.startswith("ht.atomic_add") and isinstance(node, ast.Expr):
        yield node, "{}[{}] += {}".format(*map(ast.unparse, node.value.args))
    elif text == "ht.local_array":
        yield node, "ht.private_array"
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        if ast.unparse(node.value) in ("own", "left", "right", "batch", "tile", "sums"):
            yield node, "skipped"
        yield from ((each, "0") for each in ast.walk(node.slice) if ast.unparse(each) in IDS)


def mutants():
    for module, name in RUNS:
        lines = inspect.getsource(getattr(module, name).__wrapped__).splitlines()
        for node in ast.walk(ast.parse("\n".join(lines))):
            for part, text in replacements(node):
                changed, line = copy.copy(lines), lines[part.lineno - 1]
                changed[part.lineno - 1] = (
                    line[: part.col_offset] + text + line[part.end_col_offset :]
                )
                label = f"{name}:{part.lineno}:{part.col_offset}:{text}"
                yield pytest.param(module, name, "\n".join(changed), id=label)


@pytest.mark.parametrize(("module", "name", "text"), [*mutants()])
def test_a_planted_mistake_is_found(module, name, text, monkeypatch):
    names = {key: each for key, each in vars(module).items() if key != name}
    monkeypatch.setattr(module, name, define(text, **names))
    found = "a race on|which is unset|update the same element|needs no atomics"
    with pytest.raises(ht.Error, match=found), ht.debug(), ht.device("cpu"):
        RUNS[module, name]()


@pytest.mark.parametrize("key", [*RUNS][:-1], ids=lambda key: key[1])
def test_an_example_gives_the_same_result(hetero_device, key):
    with ht.debug():
        checked = RUNS[key]()
    assert np.array_equal(checked, RUNS[key]())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_benchmarks_program_raises_no_alarm(hetero_device, name):
    contender = with_hetero.contender(problem := Problem(name, "tiny"), hetero_device)
    with ht.debug():
        contender.run()
    assert problem.is_solved_by(contender.result())
