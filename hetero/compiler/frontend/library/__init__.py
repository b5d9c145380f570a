"""Functions that the compiler inlines, written in the kernel language itself.

A module's `__all__` lists the functions of NumPy that it stands for, under the same names. Here
`raise TypeError` gives a compile error, and a loop over a tuple is unrolled.
"""
