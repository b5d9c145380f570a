"""Lets the schedules that need two axes run a launch whose kernel splits a flat id."""

from dataclasses import replace

from hetero.compiler.analysis.integers.symbolic import symbol
from hetero.compiler.analysis.loops.flat import as_rows, divisors_of
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.walk import clone
from hetero.compiler.passes.manager import Compilation, required
from hetero.compiler.passes.scalar.simplify import simplified


@required
def split_flat_axis(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not (shape := compilation.schedule.flat_shape):
        return body
    function = compilation.with_body(body)
    (axis,) = compilation.launch_axes = function.axes
    values = {axis.origin: 0, axis.extent: shape.rows * shape.columns}
    inputs = (each for each in divisors_of(function) if isinstance(each, ir.Input))
    values |= {each: shape.columns for each in inputs if each.key == shape.key}
    gaps = [symbol(each) - value for each, value in values.items()]
    is_granted = compilation.assumptions.grant(*gaps, *(-each for each in gaps))
    assert is_granted
    compilation.function = as_rows(function, shape)
    return simplified(compilation.function.body)


@required
def join_flat_axis(body: ir.Body, compilation: Compilation) -> ir.Body:
    """If no schedule has taken the kernel after all, a thread gets one flat id again."""
    if not (shape := compilation.schedule.flat_shape) or compilation.cover:
        return body
    builder, (axis,) = Builder(), compilation.launch_axes
    for each, operation in zip(compilation.function.axes, ("quotient", "rest"), strict=True):
        builder.assign(each.id, builder.emit(operation, axis.id, shape.columns))
    compilation.function = replace(compilation.function, axes=(axis,))
    return clone((*freeze(builder.draft), *body), {})
