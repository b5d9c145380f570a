"""Raises an error when the llvmpipe driver has cut a thread's loops short.

llvmpipe allows a thread 65,535 rounds for all its loops together. After that it silently leaves
each loop after one round. So this pass ends the kernel with a loop of two rounds, and checks that
both ran.
"""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.types import INT32
from hetero.compiler.ir.walk import contains
from hetero.compiler.passes.manager import Compilation, required
from hetero.language.errors import DeviceError

_FAILURE = ir.Failure(
    DeviceError,
    "the driver cut its loops short, since it allows a work-item some 65,000 rounds in all. "
    "Share the work among more work-items, or use another device.",
    None,
)


@required
def detect_cut_loops(body: ir.Body, compilation: Compilation) -> ir.Body:
    if not contains(body, ir.For, ir.Loop):
        return body
    builder, zero = Builder(), ir.Constant(0, INT32)
    # A launch id is positive, so this is 2. The driver cannot know that, and so keeps the loop.
    two = builder.emit("add", builder.emit("right_shift", ir.LAUNCH_ID, 31), 2)
    rounds = builder.variable("rounds", zero)
    with builder.inside(ir.For(ir.Variable("round", INT32), zero, two, 1, ())):
        builder.assign(rounds, builder.emit("add", builder.read(rounds), 1))
    builder.fail_if(builder.emit("less", builder.read(rounds), 2), _FAILURE, zero, zero)
    return (*body, *freeze(builder.draft))
