"""`ht.List`, which holds a kernel's results when their number is not known in advance."""
