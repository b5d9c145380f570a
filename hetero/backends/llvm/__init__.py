"""The use of LLVM that the backends share: intrinsics for numba, and loading of machine code."""
