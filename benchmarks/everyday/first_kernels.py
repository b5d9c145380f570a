"""A tiny kernel for each compiler, which pays for what only a process's first one needs."""

import numpy as np


def in_hetero() -> None:
    import hetero as ht

    @ht.kernel
    def fill(out):
        out[ht.global_id()] = 1

    fill[8](np.empty(8))


def in_numba() -> None:
    import numba

    @numba.njit(parallel=True)
    def fill(out):
        for i in numba.prange(len(out)):
            out[i] = 1

    fill(np.empty(8))
