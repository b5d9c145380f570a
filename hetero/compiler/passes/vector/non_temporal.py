"""Lets a huge launch write its results with non-temporal stores, which bypass the cache.

An ordinary store first reads its cache line from memory. That read is wasted if the array is only
written, and is too large to stay in the cache anyway. For a copy, it is a third of the traffic.
The size that counts is that of the box, since a launch may be cut up so that its parts stay cached.
"""

from dataclasses import replace

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.walk import walk
from hetero.compiler.passes.manager import Compilation, optimisation

_MOST_STREAMS = 3  # a core has few buffers in which to gather whole lines
_NARROWEST_STREAM = 16  # bytes


@optimisation
def use_non_temporal_stores(body: ir.Body, compilation: Compilation) -> ir.Body:
    axes, lanes = compilation.function.axes, compilation.schedule.vector_width
    accesses = [each for each in walk(body) if isinstance(each, ir.Access)]
    buffers = [each.buffer for each in accesses]
    stores = [each for each in body if isinstance(each, ir.Store) and _is_dense(each)]
    results = [each for each in stores if buffers.count(each.buffer) == 1]
    largest = compilation.target.largest_cached_bytes
    if len(results) > _MOST_STREAMS or not largest:
        return body
    if compilation.schedule.row_length:  # the first axis still has the launch's whole extent
        axes = axes[:1]
    builder = Builder()
    count = builder.chain("multiply", (axis.extent for axis in axes))
    for statement in body:
        if isinstance(statement, ir.Store) and statement in results:
            most = largest // (_nbytes(statement) // lanes)
            statement = replace(statement, past_cache=builder.emit("less", most, count))
        builder.draft.append(statement)
    return freeze(builder.draft)


def _nbytes(store: ir.Store) -> int:
    return store.value.type.lanes * store.value.type.bits // 8


def _is_dense(store: ir.Store) -> bool:
    is_contiguous = store.step == 1 and store.indices[0].type.lanes == 1 and not store.mask
    return is_contiguous and store.buffer.space == "global" and _nbytes(store) >= _NARROWEST_STREAM
