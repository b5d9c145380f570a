"""Passes that avoid faults of particular drivers. A backend names them in its `Target`."""

FOR_PTXAS = (f"{__name__}.ptxas:hide_from_ptxas",)
FOR_LLVMPIPE = (f"{__name__}.llvmpipe:detect_cut_loops",)
