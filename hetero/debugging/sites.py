"""What an instrumented kernel reports, and how it lays that out in its report array.

The array has a slot for each kind of mistake, which the first work-item to find one claims. After
the slots comes a flag for each site, for the mistakes that only give a warning.
"""

from typing import NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import Type

RACE, UNSET, NAN = range(3)  # the slots, in the order in which one mistake may cause the next
SLOT_WORDS = 72  # the site's number plus one, the work-item's number, and then the details
FLAGS = 3 * SLOT_WORDS

READ, STORE, CHANGE, ATOMIC = 1, 2, 4, 8  # kinds of access; a store of another value is a change


class Checks(NamedTuple):
    races: bool
    unset: bool
    nans: bool


class Site(NamedTuple):
    """An access or an operation in the user's source."""

    position: ir.Position | None
    name: str  # of the array or the operation
    kind: int = 0  # of access
    is_local: bool = False
    rank: int = 0  # of the array; that of complex numbers has one axis fewer than its buffer
    types: tuple[Type, ...] = ()  # of the operands
