"""Short vectors as values."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def vector(*elements: Any, dtype: DTypeLike | None = None) -> Any:
    """A vector of 2 to 16 numbers. One of Python numbers takes the type of the other operand.

    Outside a kernel it is a NumPy array, so that helpers can be tested in plain Python.
    """
    return np.array(elements, dtype)
