"""Branches, loops, tuples and helpers. Neighbouring work-items take different ways."""

from collections import namedtuple

import numpy as np

import hetero as ht
from tests.conformance.harness import N, blank, case, values

INTS = values(np.int32)
Range = namedtuple("Range", "low high")
WEIGHTS = (1, 4, 6, 4, 1)
LIMITS = Range(-10, 20)


@case(N, blank(np.int32), INTS)
def branches(out, a):
    """A docstring is allowed."""
    i: int = ht.global_id()
    if a[i] < -20:
        out[i] = 1
    elif a[i] < 0:
        if i % 2:
            return
        out[i] = 2
    elif a[i] % 3 == 0:
        pass
    else:
        out[i] = a[i] if i > 30 else -a[i]


@case(N, blank(np.int32), INTS)
def long_chain(out, a):
    i = ht.global_id()
    k = a[i] % 12
    if k == 0:
        r = 5
    elif k == 1:
        r = 3
    elif k == 2:
        r = 9
    elif k == 3:
        return
    elif k == 4:
        r = i
    elif k == 5:
        r = -1
    elif k == 6:
        r = 12
    elif k == 7:
        r = 2 * i
    elif k == 8:
        r = 8
    elif k == 9:
        r = 0
    else:
        r = 100
    out[i] = r


@case(N, blank(np.int64))
def collatz(out):
    i = ht.global_id()
    n, steps = i + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    out[i] = steps


@case((9, N), blank(np.int32, 9, N), 40)
def mandelbrot(out, limit):
    i, j = ht.global_id()
    cx, cy = np.float32(j / 30 - 2), np.float32(i / 8)
    x = y = np.float32(0)
    count = 0
    while count < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        count += 1
    out[i, j] = count


@case(N, blank(np.int64, 2, N), INTS)
def break_continue_else(out, a):
    i = ht.global_id()
    total = 0
    for k in range(i % 9):
        if a[k + i // 2] % 4 == 0:
            continue
        for m in range(k, 0, -1):
            if m * k > 20:
                break
            total += m
        else:
            total += 1000
            continue
        if total > 3000:
            break
    else:
        total = -total
    out[0, i] = total
    n = i
    while n > 3:
        n -= 3
        if n % 10 == 0:
            break
    else:
        n += 100
    out[1, i] = n


@case(N, blank(np.int64, 4, N), 3)
def ranges(out, step):
    i = ht.global_id()
    a = b = c = d = 0
    for k in range(-5, i, step):
        a += k
    for k in range(i, -4, -step):
        b = b * 3 + k
    for k in reversed(range(1, i, 4)):
        c = c * 3 + k
    for k in range(9223372036854775800, 9223372036854775807, 5):
        d += 1
        k = 0
    out[0, i], out[1, i], out[2, i], out[3, i] = a, b, c, d + k


@case(N, blank(float, 3, N), values(float, (N, 6)), values(float, 4))
def loops_over_arrays(out, rows, short):
    i = ht.global_id()
    a = b = c = 0.0
    for k, x in enumerate(rows[i], start=1):
        a += k * x
    for x, y in zip(rows[i], reversed(short)):
        b += x * y
    for k, (w, x) in enumerate(zip(WEIGHTS, rows[i, 1:])):
        c += w * x + k
    out[0, i], out[1, i], out[2, i] = a, b, c


@case(N, blank(np.int64), INTS, (2, (3, 4)), Range(1, 7))
def tuples(out, a, nested, span):
    i = ht.global_id()
    p, (q, r) = nested
    first, *rest = WEIGHTS
    p, q = q, p - q
    both = (p, q) + (r,)
    out[i] = (
        both[i % 3]
        + WEIGHTS[-(i % 5)]
        + len(rest)
        + first
        + span.high * LIMITS.low
        + (both[1:] == (-1, 4))
    )


def clamp(x, low=LIMITS.low, *, high=LIMITS.high):
    if x < low:
        return low
    if x > high:
        return high
    return x


def find(row, wanted):
    for k in range(len(row)):
        if row[k] == wanted:
            return k, True
    return -1, False


def twice(function, x):
    return function(function(x))


def halve(x):
    return x // 2


def put(array, place, *terms):
    for term in terms:
        array[place] += term


@case(N, blank(np.int32), INTS, halve)
def helpers(out, a, function):
    i = ht.global_id()
    place, found = find(a, i - 30)
    put(out, i, clamp(a[i]), clamp(i, high=3), twice(function, a[i]), place if found else 5)


@case(N, blank(np.int32, 3, N), INTS)
def short_circuits(out, a):
    i = ht.global_id()
    out[0, i] = i + 1 < len(a) and a[i + 1] > 0
    out[1, i] = a[i] % 3 or a[i] % 5 or 9
    out[2, i] = -20 < a[i] <= i < 60 != a[i]


@case(N, blank(np.int64), np.sort(INTS), INTS)
def binary_search(out, ordered, wanted):
    i = ht.global_id()
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < wanted[i]:
            low = middle + 1
        else:
            high = middle
    assert 0 <= low <= len(ordered)
    out[i] = low


@case(N, values(np.int16, (N, 7)))
def insertion_sort(rows):
    row = rows[ht.global_id()]
    for k in range(1, len(row)):
        while k > 0 and row[k - 1] > row[k]:
            row[k - 1], row[k] = row[k], row[k - 1]
            k -= 1


@case(N, blank(np.float32, N, 3), values(np.float32, (N, 3)), ulps=64, floor=1)
def n_body(force, place):
    i = ht.global_id()
    fx = fy = fz = 0.0
    for j in range(len(place)):
        dx, dy, dz = place[j, 0] - place[i, 0], place[j, 1] - place[i, 1], place[j, 2] - place[i, 2]
        pull = (dx * dx + dy * dy + dz * dz + 0.01) ** -1.5
        fx, fy, fz = fx + dx * pull, fy + dy * pull, fz + dz * pull
    force[i, 0], force[i, 1], force[i, 2] = fx, fy, fz


@case(N, blank(np.int64))
def endless_loop_with_return(out):
    i = ht.global_id()
    n = i + 2
    while True:
        for divisor in range(2, n):
            if n % divisor == 0:
                break
        else:
            out[i] = n
            return
        n += 1
