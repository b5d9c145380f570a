"""What kernels call, and the errors that users see."""
