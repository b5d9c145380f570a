"""A tiled matrix product: each group stages square tiles of both matrices in local memory."""

import numpy as np

import hetero as ht

TILE = 16


@ht.kernel(group=(TILE, TILE))
def tiled_product(out, a, b):
    i, j = ht.global_id()
    y, x = ht.local_id()
    rows, depth = a.shape
    columns = b.shape[1]
    left = ht.local_array((TILE, TILE), a.dtype)
    right = ht.local_array((TILE, TILE), b.dtype)
    total = 0
    for start in range(0, depth, TILE):
        left[y, x] = a[i, start + x] if i < rows and start + x < depth else 0
        right[y, x] = b[start + y, j] if start + y < depth and j < columns else 0
        ht.barrier()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        ht.barrier()
    if i < rows and j < columns:
        out[i, j] = total


def multiply(a, b):
    out = np.empty((a.shape[0], b.shape[1]), np.result_type(a, b))
    tiled_product[ht.round_up(out.shape, (TILE, TILE))](out, a, b)
    return out


if __name__ == "__main__":
    a, b = np.random.default_rng(0).random((2, 500, 500), np.float32)
    print(f"differs from NumPy by at most {abs(multiply(a, b) - a @ b).max():.1e}")
