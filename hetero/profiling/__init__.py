"""`ht.profile`, which times kernels, copies and compiles."""
