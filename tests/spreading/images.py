"""Kernels on images, with NumPy's answers, and a store that watches how it is used."""

import threading

import numpy as np

import hetero as ht

SHAPE = (70, 90)


def image(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).integers(0, 60, shape).astype(np.int32)


@ht.kernel
def clamped(out, a):
    i, j = ht.global_id()
    h, w = a.shape
    rows = a[max(i - 1, 0), j] + a[min(i + 1, h - 1), j]
    out[i, j] = rows + a[i, max(j - 1, 0)] + 2 * a[i, min(j + 1, w - 1)]


@ht.kernel
def periodic(out, a):
    i, j = ht.global_id()
    h, w = a.shape
    out[i, j] = a[i - 1, j] + a[(i + 1) % h, j] + a[i, (j + w - 1) % w] + 2 * a[i, (j + 1) % w]


def stepped(a, mode="edge", times=1):
    for _ in range(times):
        p = np.pad(a, 1, mode)
        a = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + 2 * p[1:-1, 2:]
    return a


@ht.kernel
def increase(a, by=1):
    a[ht.global_id()] += by


def moved(run, phase="upload"):
    return sum(span.nbytes for span in run.timeline if span.phase == phase)


class Watched:
    """Passes slices on to an array, and notes them. `before` may raise, to inject a fault."""

    def __init__(self, array, chunks=None, before=lambda kind, index: None):
        self.array, self.shape, self.dtype, self.before = array, array.shape, array.dtype, before
        self.chunks = chunks or getattr(array, "chunks", None)
        self.reads, self.writes, self.busy = [], [], threading.Lock()

    def __getitem__(self, index):
        return self.use("read", self.reads, index, lambda: self.array[index])

    def __setitem__(self, index, values):
        self.use("write", self.writes, index, lambda: self.array.__setitem__(index, values))

    def use(self, kind, log, index, call):
        assert type(index) is tuple and all(type(each) is slice for each in index)
        assert self.busy.acquire(blocking=False), "two threads use it at once"
        try:
            self.before(kind, index)
            log.append(index)
            return call()
        finally:
            self.busy.release()

    def counts(self, log):
        """How often each element was in one of those slices."""
        counts = np.zeros(self.shape, int)
        for index in log:
            counts[index] += 1
        return counts
