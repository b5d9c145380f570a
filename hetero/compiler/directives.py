"""What the author of some IR tells the passes about it, beyond what the IR itself says."""

from typing import NamedTuple

from hetero.compiler.ir import nodes as ir


class Directives(NamedTuple):
    # Whether the compiler may join a product and a sum into one multiply-add, and whether a
    # driver may. Two kernels that have to round alike forbid both.
    may_contract: bool = True
    driver_may_contract: bool = True
    # False if a work-item's own loop is the one to vectorise. The axes are then left as they are.
    may_vectorise_items: bool = True
    # Arrays in which any store may be made even when its condition is false, because a later
    # store is sure to overwrite that element.
    speculable: frozenset[ir.Buffer] = frozenset()
    # Arrays of one int64, to which atomics only ever add 1.
    counters: frozenset[ir.Buffer] = frozenset()
