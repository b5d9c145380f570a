"""Short vectors as values."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def vector(*elements: Any, dtype: DTypeLike | None = None) -> Any:
    """Make a vector of 2 to 16 numbers.

    A vector of Python numbers takes the other operand's type in arithmetic, as a Python number
    does: `ht.vector(0.5, 1.0) * x` is float32 if `x` is.

    Outside a kernel this returns a NumPy array, so that helpers can be tested in plain Python.
    """
    return np.array(elements, dtype)
