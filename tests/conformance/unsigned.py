"""Python ints that meet a uint64, and so may be outside the range of either type."""

import numpy as np

import hetero as ht
from tests.conformance.arithmetic import store
from tests.conformance.harness import blank, case

KEYS = np.array([2**63 + 1, 5, 2**64 - 1, 0, 2**63, 2**63 - 1, 7] * 3, np.uint64)
COUNT = len(KEYS)


@case(COUNT, blank(np.uint64, 6, COUNT), KEYS, -1)
def largest_key(out, keys, start):
    i = ht.global_id()
    by_max = by_if = by_expression = -1
    given = last = start
    for k in range(i):
        by_max, given, last = max(by_max, keys[k]), max(given, keys[k]), keys[k]
        by_expression = keys[k] if keys[k] > by_expression else by_expression
        if keys[k] > by_if:
            by_if = keys[k]
    store(out, i, (by_max, by_if, by_expression, given, last, by_if < 0))


@case(COUNT, blank(np.uint64, 13, COUNT), blank(float, 3, COUNT), KEYS, -3)
def key_or_int(whole, real, keys, other):
    i = ht.global_id()
    x = keys[i] if i % 3 else other
    y = (-1, keys[-i])[i % 2]
    store(
        whole,
        i,
        (
            x % 10,
            x // 10,
            x >> 60,
            x + 1 > 0,
            x == y,
            x < y,
            x == -3,
            x >= 0x8000000000000000,
            x < np.int32(0),
            max(x, y),
            min(x, y),
            abs(x),
            min(x, i),
        ),
    )
    store(real, i, (x, x / 2, y * 0.5))


@case(COUNT, blank(np.uint64, 2, COUNT), KEYS, 12345)
def hashes_from_an_int(out, keys, seed):
    i = ht.global_id()
    first, second = seed, i
    for key in keys:
        first = (first ^ key) * 0x100000001B3
        second = (np.uint64(second) + key) * 0x9E3779B97F4A7C15
    store(out, i, (first >> 7, second % 1000003))


@case(COUNT, blank(np.uint64, 4, COUNT), KEYS)
def rounding_to_tens(out, keys):
    i = ht.global_id()
    n = int(keys[i] >> 2) * (1 - i % 2 * 2)
    store(out, i, (round(n, -i), round(n, -19), round(n, -25), round(n, i)))
