"""A tiled transpose: turning each tile in local memory keeps reads and writes both contiguous."""

import numpy as np

import hetero as ht

TILE = 16


@ht.kernel(group=(TILE, TILE))
def tiled_transpose(out, a):
    y, x = ht.local_id()
    top, left = ht.group_id(0) * TILE, ht.group_id(1) * TILE
    rows, columns = a.shape
    tile = ht.local_array((TILE, TILE + 1), a.dtype)  # a column then lies in different banks
    if top + y < rows and left + x < columns:
        tile[y, x] = a[top + y, left + x]
    ht.barrier()
    if left + y < columns and top + x < rows:
        out[left + y, top + x] = tile[x, y]


def transpose(a):
    out = np.empty(a.shape[::-1], a.dtype)
    tiled_transpose[ht.round_up(a.shape, (TILE, TILE))](out, a)
    return out


if __name__ == "__main__":
    print(transpose(np.arange(12).reshape(3, 4)))
