"""Kernels for a CPU in which each work-item goes through a long chunk by itself."""

from typing import Any

from hetero.compiler.directives import Directives
from hetero.runtime.jit.sources import DirectedFunction
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.kernel import Kernel


def one_by_one(function: Any) -> Kernel:
    """Make an unchecked kernel whose work-items are never put in SIMD lanes."""
    source = DirectedFunction(function, Directives(may_vectorise_items=False))
    return Kernel(Definition(source, None, "standard", checked=False))
