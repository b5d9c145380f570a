"""Reverse-mode differentiation: from a kernel's IR to the IR of its adjoint kernels."""
