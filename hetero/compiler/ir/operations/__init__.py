"""The table of the IR's pure operations. Every other part of the compiler reads it.

`row.py` explains the columns. The rows are in `arithmetic.py`, `maths.py` and `movement.py`.

To add a float function that C, CUDA's libdevice and OpenCL all have, add one row to `maths.py`.
It gives the name in C, the Python functions by which kernels call it, and its derivative:

    _library("log1p", np.log1p, math.log1p, slope=lambda x, y: 1 / (1 + x)),

Then call it in a case in `tests/conformance/functions.py`, which runs on every device.
`docs/architecture.md` has the full steps, and those for other kinds of operation.
"""

from collections.abc import Sequence

from hetero.compiler.ir.nodes import Atom
from hetero.compiler.ir.operations import arithmetic, maths, movement
from hetero.compiler.ir.operations.folding import constant
from hetero.compiler.ir.operations.row import Bounds, Operation
from hetero.compiler.ir.types import BOOL, Type

__all__ = [
    "ATOMIC_NAMES", "COMBINATIONS", "COMPARISONS", "DIVISIONS", "LIBRARY", "OPERATIONS",
    "Bounds", "Operation", "constant", "fold", "result_type",
]  # fmt: skip

_ROWS = (*arithmetic.ROWS, *maths.ROWS, *movement.ROWS)

OPERATIONS = {row.name: row for row in _ROWS}
COMPARISONS = frozenset(row.name for row in _ROWS if row.types == "T, T -> bool")
LIBRARY = frozenset(row.name for row in _ROWS if row.is_library_call)
DIVISIONS = frozenset(row.name for row in _ROWS if row.divides_integers)
# Atomics and group reductions combine values with these.
COMBINATIONS = tuple(row.name for row in _ROWS if row.identity is not None)
# The word that both LLVM and OpenCL use for the operation of an `Atomic` statement.
ATOMIC_NAMES = {
    **{name: OPERATIONS[name].atomic for name in COMBINATIONS},
    "exchange": "xchg",
    "compare_exchange": "cmpxchg",
}


def result_type(operation: str, operands: Sequence[Atom]) -> Type:
    """Return the type that an operation has when the caller names none.

    That is bool for a comparison, and otherwise the type of the last operand. The result has
    as many lanes as the widest operand.
    """
    lanes = max(operand.type.lanes for operand in operands)
    return (BOOL if operation in COMPARISONS else operands[-1].type).with_lanes(lanes)


def fold(operation: str, operands: Sequence[Atom], type: Type) -> Atom | None:
    """Return the result if it is known to be a constant or one of the operands, else None."""
    rule = OPERATIONS[operation].fold
    return rule(operands, type) if rule and type.lanes == 1 else None
