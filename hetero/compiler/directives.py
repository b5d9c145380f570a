"""What the author of some IR tells the passes about it, beyond what the IR itself says."""

from typing import NamedTuple

from hetero.compiler.ir import nodes as ir


class Directives(NamedTuple):
    # Whether the compiler may join a product and a sum into one multiply-add, and whether a driver
    # may. If two kernels must round in the same way, each sets both of these to False.
    may_contract: bool = True
    driver_may_contract: bool = True
    # Whether neighbouring work-items may run in SIMD lanes. Set it to False if the loop inside each
    # work-item is the one to vectorise. The launch's axes are then neither reordered nor folded.
    may_vectorise_items: bool = True
    # Whether the launch's ids are those that the user's kernel sees, so that errors can give them.
    has_users_ids: bool = True
    # Arrays in which any store may be made even when its condition is false, because a later
    # store is sure to overwrite that element.
    speculable: frozenset[ir.Buffer] = frozenset()
    # Arrays of one int64, to which atomics only ever add 1.
    counters: frozenset[ir.Buffer] = frozenset()
    # How many registers a GPU's thread should use at most, so that enough groups fit. 0 is any.
    most_registers: int = 0
    # How many times smaller than usual a launch may be, and still get a schedule for its loops.
    # A kernel that many programs share repays compiling one sooner.
    eagerness: int = 1
