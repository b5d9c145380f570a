"""Jobs in which each work-item walks along a row or a column."""

import numpy as np

import hetero as ht
from benchmarks.spellings.jobs import Job, rows

product = Job("matrix times vector", lambda a, x: a @ x, rows)


@product
def in_a_variable(totals, a, x):
    i, total = ht.global_id(), 0.0
    for p in range(len(x)):
        total += a[i, p] * x[p]
    totals[i] = total


@product
def in_memory(totals, a, x, n):
    i = ht.global_id()
    if i < n:
        totals[i] = 0
        for p in range(n):
            totals[i] += a[i, p] * x[p]


@product
def while_loop(totals, a, x, n):
    i, total, p = ht.global_id(), 0.0, 0
    while p < n:
        total += a[i, p] * x[p]
        p += 1
    totals[i] = total


@product
def zipped(totals, a, x):
    i, total = ht.global_id(), 0.0
    for left, right in zip(a[i], x, strict=False):
        total += left * right
    totals[i] = total


@product
def flat_index(totals, flat_a, x, n32):
    i, total = ht.global_id(), 0.0
    for p in range(n32):
        total += flat_a[i * n32 + p] * x[p]
    totals[i] = total


@product
def flat_slice(totals, flat_a, x, n):
    i, total = ht.global_id(), 0.0
    for p, value in enumerate(flat_a[i * n : (i + 1) * n]):
        total += value * x[p]
    totals[i] = total


@product
def flat_range(totals, flat_a, x, n):
    i, total = ht.global_id(), 0.0
    for k in range(i * n, (i + 1) * n):
        total += flat_a[k] * x[k - i * n]
    totals[i] = total


@product
def backwards(totals, a, x):
    i, total = ht.global_id(), 0.0
    for p in reversed(range(len(x))):
        total += a[i, p] * x[p]
    totals[i] = total


masked = Job("masked sums", lambda a, mask: (a * mask).sum(1), rows)


@masked
def product_with_mask(totals, a, mask):
    i, total = ht.global_id(), 0.0
    for p in range(a.shape[1]):
        total += a[i, p] * mask[i, p]
    totals[i] = total


@masked
def branch(totals, a, mask):
    i, total = ht.global_id(), 0.0
    for p in range(a.shape[1]):
        if mask[i, p]:
            total += a[i, p]
    totals[i] = total


@masked
def skipping(totals, a, mask):
    i = ht.global_id()
    totals[i] = 0
    for p in range(a.shape[1]):
        if not mask[i, p]:
            continue
        totals[i] += a[i, p]


running = Job("running sums", lambda a: a.cumsum(1), rows)


@running
def carried(out, a):
    i, total = ht.global_id(), 0.0
    for p in range(a.shape[1]):
        total += a[i, p]
        out[i, p] = total


@running
def read_back(out, a):
    i = ht.global_id()
    out[i, 0] = a[i, 0]
    for p in range(1, a.shape[1]):
        out[i, p] = out[i, p - 1] + a[i, p]


@running
def first_round_tested(out, a):
    i = ht.global_id()
    for p in range(a.shape[1]):
        if p == 0:
            out[i, p] = a[i, p]
        else:
            out[i, p] = out[i, p - 1] + a[i, p]


largest = Job("place of the largest", lambda a: a.argmax(1), rows)


@largest
def best_so_far(totals, a):
    i, best, place = ht.global_id(), -np.inf, 0
    for p in range(a.shape[1]):
        if a[i, p] > best:
            best, place = a[i, p], p
    totals[i] = place


@largest
def only_the_place(totals, a):
    i, place = ht.global_id(), 0
    for p in range(1, a.shape[1]):
        if a[i, p] > a[i, place]:
            place = p
    totals[i] = place


def _potentials(x):
    return (1 / np.sqrt((x[:, None] - x) ** 2 + 0.25)).sum(1) - 2


pairs = Job("all pairs", _potentials, rows)


@pairs
def own_term_taken_off(totals, x):
    i, total = ht.global_id(), 0.0
    for j in range(len(x)):
        total += 1 / np.sqrt((x[i] - x[j]) ** 2 + 0.25)
    totals[i] = total - 2


@pairs
def own_term_skipped(totals, x):
    i, total = ht.global_id(), 0.0
    for j in range(len(x)):
        if j != i:
            total += 1 / np.sqrt((x[i] - x[j]) ** 2 + 0.25)
    totals[i] = total
