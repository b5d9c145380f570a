"""Barriers in every kind of place, local and private arrays, and group operations."""

import numpy as np

import hetero as ht
from tests.conformance.harness import blank, case, values


@case(48, blank(np.int32, 48), values(np.int32, 48), group=24)
def reversed_in_each_group(out, a):
    i, local = ht.global_id(), ht.local_id()
    tile = ht.local_array(ht.group_size(), a.dtype)
    tile[local] = a[i]
    ht.barrier()
    out[i] = tile[-1 - local] + 1000 * ht.group_id() + 10_000 * ht.group_count()


@case(96, blank(np.int64, 3), values(np.int64, 96), group=32)
def tree_in_a_while_loop(out, a):
    local, tile = ht.local_id(), ht.local_array(32, np.int64)
    tile[local] = a[ht.global_id()]
    stride = ht.group_size() // 2
    while stride > 0:
        ht.barrier()
        if local < stride:
            tile[local] += tile[local + stride]
        stride //= 2
    if local > 0:
        return
    out[ht.group_id()] = tile[0]


def rotated(tile, x, by):
    ht.barrier()
    tile[ht.local_id()] = x
    ht.barrier()
    if ht.local_id() == 3:
        return x
    return tile[(ht.local_id() + by) % len(tile)]


@case(40, blank(np.float64, 40), values(np.float64, 40), 3, group=10)
def helpers_and_values_that_survive(out, a, rounds):
    i, tile = ht.global_id(), ht.local_array(10, a.dtype)
    x, is_odd, pair = a[i], i % 2 == 1, (a[i - 1], i)
    for k in range(rounds + ht.group_id()):
        x = rotated(tile, x, k) + (pair[0] if is_odd else pair[1])
        pair, is_odd = (x, k), x > 0
    out[i] = rotated(tile, x, 1) + k


@case(80, blank(np.int64, 80), 45, group=16)
def conditions_that_a_group_shares(out, count):
    i, local = ht.global_id(), ht.local_id()
    if i - local >= count:
        return
    tile = ht.local_array(16, np.int64)
    tile[local] = i
    if i // 16 % 2:
        ht.barrier()
        x = tile[15 - local]
        if local < 4:
            return
    elif ht.group_id() == 0:
        x = ht.group_sum(i)
    else:
        x = -1
    out[i] = x


@case(36, blank(np.int32, 36), values(np.int32, 36, high=50), group=12)
def loop_until_a_flag_stays_down(out, a):
    """An odd-even sort."""
    local = ht.local_id()
    tile, swapped = ht.local_array(12, a.dtype), ht.local_array(1, np.int32)
    tile[local] = a[ht.global_id()]
    while True:
        if local == 0:
            swapped[0] = 0
        for parity in (0, 1):
            ht.barrier()
            if local % 2 != parity or local == 11:
                continue
            if tile[local] > tile[local + 1]:
                tile[local], tile[local + 1] = tile[local + 1], tile[local]
                ht.atomic_or(swapped, 0, 1)
        ht.barrier()
        if not swapped[0]:
            break
        ht.barrier()
    out[ht.global_id()] = tile[local]


@case(16, blank(np.int64, 16), np.int64([2, 0, 1, 5, 1]), group=8)
def break_continue_and_else(out, plan):
    total = ht.global_id()
    for step in plan:
        if step == 0:
            continue
        total += ht.group_max(total) * step
        if step > 4 + ht.group_id():
            break
        if total % 3 == 0:
            continue
        total += 1
    else:
        total = -ht.group_scan(total)
    out[ht.global_id()] = total


@case((4, 6, 10), blank(np.int64, 3, 4, 6, 10), values(np.int64, (4, 6, 10)), group=(2, 3, 5))
def three_axes(out, a):
    place, (z, y, x) = ht.global_id(), ht.local_id()
    tile = ht.local_array(ht.group_size(), a.dtype)
    tile[z, y, x] = a[place]
    ht.barrier()
    out[0][place] = tile[1 - z, y - 1, ::-1][x]
    out[1][place] = ht.group_scan(a[place])
    out[2][place] = ht.group_id(0) + 10 * ht.group_id(1) + 100 * ht.group_id(-1)


@case((4, 2, 2, 3), blank(np.int64, 4, 2, 2, 3), group=(2, 1, 2, 1))
def four_axes(out):
    i, j, k, m = ht.global_id()
    out[i, j, k, m] = ht.group_scan(i + 10 * j + 100 * k + 1000 * m)


@case(40, blank(np.complex64, 40), values(np.complex64, 40), group=20)
def two_buffers_of_complex_numbers(out, a):
    local = ht.local_id()
    old, new = ht.local_array(20, a.dtype), ht.local_array(20, a.dtype)
    seen = ht.local_array(20, bool)
    old[local], seen[local] = a[ht.global_id()], local % 3 == 0
    for _ in range(3):
        ht.barrier()
        new[local] = old[local - 1] + old[local] if seen[local - 2] else old[local]
        old, new = new, old
    out[ht.global_id()] = old[local]


@case(36, blank(np.int32, 36), values(np.int32, (36, 5)), group=18)
def private_arrays_across_barriers(out, a):
    i, own = ht.global_id(), ht.private_array((5, 8), np.int32)
    for k in range(5):
        own[k, 7] = a[i, k] + ht.group_min(a[i, k])
    out[i] = own[i % 5, 7] - own[2, 7]


@case(75, blank(np.float32, 75), values(np.float32, (75, 7)))
def median_in_a_private_array(out, a):
    i, own = ht.global_id(), ht.private_array(7, a.dtype)
    for count, x in enumerate(a[i]):
        while count and own[count - 1] > x:
            own[count] = own[count - 1]
            count -= 1
        own[count] = x
    out[i] = own[3]


@case(75, blank(np.float32, 75), values(np.float32))
def powers_in_a_private_array(out, a):
    i, own = ht.global_id(), ht.private_array(6, np.float32)
    own[0] = a[i]
    for k in range(1, 6):
        own[k] = np.sqrt(abs(own[k - 1])) if a[i] > k else own[k - 1] / 3
    out[i] = own[i % 6] + own[5]


def together(out, a):
    i = ht.global_id()
    out[0, i], out[1, i] = ht.group_sum(a[i]), ht.group_scan(a[i])
    out[2, i], out[3, i] = ht.group_min(a[i]), ht.group_max(a[i])


# Whole numbers, so that no order of adding rounds. Groups of 64 and 96 are whole warps.
for dtype, size in [(bool, 64), (np.int8, 7), (np.uint64, 96), (np.float32, 96), (np.float64, 1)]:
    a = values(np.int64, 2 * size, 0 if dtype is np.uint64 else -100, 100).astype(dtype)
    if dtype is np.float32:
        a[100] = np.nan
    variant = f"{a.dtype}-{size}"
    case(len(a), blank(a.sum().dtype, 4, len(a)), a, group=size, variant=variant)(together)


def tallies(out, a):
    i = ht.global_id()
    x = a[i]
    ht.atomic_add(out[0], i % 3, x)
    ht.atomic_min(out, (1, i % 3), x)
    ht.atomic_max(out[2], -1, x)
    if x > 7:
        ht.atomic_add(out[3], 0, x)
    if a.dtype != np.float32 and a.dtype != np.float64:
        ht.atomic_and(out[4], i % 3, x | 68)
        ht.atomic_or(out[5], 1, x & 25)
        ht.atomic_xor(out[6], i % 2, x)


def separate_tallies(total, least, most, a):
    i = ht.global_id()
    for k in range(i % 3):
        ht.atomic_add(total, (), a[i] * k)
    ht.atomic_min(least, i % 5, a[i])
    ht.atomic_max(most, 2, -a[i])


for dtype in (np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64):
    a, name = values(np.int64, 75).astype(dtype), np.dtype(dtype).name
    case(75, blank(dtype, 7, 3), a, group=1, variant=name)(tallies)
    results = np.array(3, dtype), np.full(5, 9, dtype), np.zeros(4, dtype)[::-1]
    case(75, *results, a, group=1, variant=name)(separate_tallies)
