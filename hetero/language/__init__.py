"""The functions that kernels call, and the errors that users see."""
