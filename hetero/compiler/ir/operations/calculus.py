"""What the derivatives in the table are written with."""

import math
from collections.abc import Callable
from typing import Any

from hetero.compiler.ir.nodes import Atom

IS_STEPPED = "it is constant between its jumps"
IS_LATE = "only passes that come after differentiation make it"

_SHIFT = 10  # from here on, the series of `digamma` is right to the last bit of a float64
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _operator(name: str, *, is_reflected: bool = False) -> Callable[[Any, Any], "Symbolic"]:
    def apply(self: "Symbolic", other: Any) -> "Symbolic":
        return self.emit(name, *((other, self) if is_reflected else (self, other)))

    return apply


class Symbolic:
    """A value of the IR whose operators emit code, so that a derivative reads as a formula."""

    def __init__(self, emit: Callable[..., Atom], atom: Atom) -> None:
        self._emit, self.atom = emit, atom

    def emit(self, operation: str, *operands: Any, **options: Any) -> "Symbolic":
        atoms = (each.atom if isinstance(each, Symbolic) else each for each in operands)
        return Symbolic(self._emit, self._emit(operation, *atoms, **options))

    def then(self, operation: str, *others: Any) -> "Symbolic":
        """Apply an operation to this value: `x.then("cos")` is the cosine of x."""
        return self.emit(operation, self, *others)

    def unless(self, condition: "Symbolic", other: Any) -> "Symbolic":
        return self.emit("select", condition, other, self)

    @property
    def sign(self) -> "Symbolic":
        """1 or -1, even for zero."""
        return self.emit("copysign", 1, self)

    def __neg__(self) -> "Symbolic":
        return self.then("negative")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)


def one(*values: Symbolic) -> int:
    return 1


def minus_one(*values: Symbolic) -> int:
    return -1


def digamma(x: Symbolic) -> Symbolic:
    """The derivative of `lgamma`: reflect a negative x, step it up, and sum a series there."""
    is_negative = x.then("less", 0)
    positive = x.unless(is_negative, 1 - x)
    far = positive + _SHIFT
    square, series = 1 / (far * far), 0 * far
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + coefficient) * square
    value = far.then("log") - 0.5 / far - series
    for step in range(_SHIFT):
        value = value - 1 / (positive + step)
    angle = (x - x.then("rint")) * math.pi
    return value.unless(is_negative, value - math.pi / angle.then("tan"))
