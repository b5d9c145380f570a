"""The columns of the table of operations."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from hetero.compiler.ir.nodes import Atom
from hetero.compiler.ir.types import Type

# Takes the operands and the result's type. Returns the result, or None if it is not yet known.
Fold = Callable[[Sequence[Atom], Type], Atom | None]

# The partial derivative of a result by one operand. It takes the operands and then the result,
# each as a `Symbolic`, and returns one of those or a number. For `exp` it is `lambda x, y: y`.
Derivative = Callable[..., Any]


class Bounds(Enum):
    """How the range of an integer result follows from the ranges of two operands.

    `analysis/integers/transfer.py` does the symbolic arithmetic for each rule.
    """

    SMALLER = auto()  # Each end is the smaller of the operands' ends.
    LARGER = auto()  # Each end is the larger of the operands' ends.
    DIVIDED = auto()  # The first range is divided by the second, which is positive.
    HALVED = auto()  # The first range is divided by two to the power of the second.
    BELOW_DIVISOR = auto()  # The result is at least 0, and less than the second operand.
    FEWER_BITS = auto()  # The result is between 0 and any operand that is not negative.
    SAME_WIDTH = auto()  # The result needs no more bits than the larger operand.


class Operation(NamedTuple):
    """One row of the table, which holds all that the compiler knows about one operation."""

    name: str

    # --- Types
    # `types` reads like "bool, T, T -> T". Every T is the same type, and its kind is one of the
    # letters in `kinds`: bool, signed integer, unsigned integer or float. "T..." is any number
    # of them. "any" and "integer" are types that the operands do not determine, so the caller
    # of `Builder.emit` names them. SIMD lanes play no part in these rules.
    types: str
    kinds: str = "biuf"

    # --- The front end
    # A kernel that calls one of these functions gets this operation. A ufunc follows NumPy's
    # rules for its arguments, and any other function follows those of the `math` module.
    python: tuple[Callable[..., Any], ...] = ()

    # --- Analysis and optimisation
    fold: Fold | None = None
    cost: int = 1  # The time that it takes, counted in additions.
    # The exact integer result, before any wrapping. It takes symbolic formulas and returns one,
    # or None. Operations whose result is not a polynomial may have `bounds`.
    polynomial: Callable[..., Any] | None = None
    bounds: Bounds | None = None
    is_narrowable: bool = False  # int32 can replace int64 if the operands and the result fit.
    may_overflow: bool = False  # An integer result wraps round when it does not fit its type.
    divides_integers: bool = False  # It may trap, so it must not run where the source skips it.
    # A GPU calls a slow routine for the operands that a program tests for, such as negative ones.
    has_slow_cases: bool = False
    is_library_call: bool = False  # It takes many instructions, from a math library.
    # If atomics and group reductions can combine values with this operation, this is the value
    # that they start from, because it changes no other.
    identity: float | None = None

    # --- Gradients
    # An operation that can give a float has one derivative for each operand, or None for an
    # operand that has none, such as a condition. If it has none at all, this is the reason.
    derivatives: tuple[Derivative | None, ...] | str = ()

    # --- Spelling on each target
    # An operation that needs more than one instruction or call has no spelling here. It has a
    # method of the same name in `backends/*/lowering.py`, and a branch in `codegen/opencl_*.py`.
    opencl: str = ""  # An expression, in which {0} is the first operand and {type} the result's.
    # Three methods of llvmlite's builder: one for signed integers, one for unsigned integers and
    # bools, and one for floats. A comparison gives its relation instead, such as "<". The CPU and
    # CUDA both use these.
    llvm: tuple[str, str, str] = ("", "", "")
    cpu: str = ""  # A function of the C library, such as "exp", or an intrinsic: "llvm.sqrt".
    cuda: str = ""  # A function of libdevice, without its prefix "__nv_".
    # Approximations, which are used for float32 under precision="fast".
    opencl_fast: str = ""
    cuda_fast: str = ""
    atomic: str = ""  # The name of its atomic form in LLVM and OpenCL.

    @property
    def arity(self) -> int:
        return self.types.count(",") + 1

    def accepts(self, operands: Sequence[Atom], result: Type) -> bool:
        """Return whether the operands and the result have types that this row allows."""
        return _matches(self.types, self.kinds, *(each.type for each in operands), result)


@cache
def _matches(signature: str, kinds: str, *types: Type) -> bool:
    """`types` are those of the operands, followed by that of the result."""
    words = signature.replace(" ->", ",").split(", ")
    if words[0] == "T...":
        words[:1] = ["T"] * (len(types) - 1)
    if len(words) != len(types):
        return False
    pairs = [(word, type.with_lanes(1)) for word, type in zip(words, types, strict=True)]
    if len({type for word, type in pairs if word == "T"}) > 1:
        return False
    kinds_of = {"T": kinds, "any": "biuf", "integer": "iu"}
    return all(
        type.kind in kinds_of[word] if word in kinds_of else word == str(type)
        for word, type in pairs
    )
