"""Runs a kernel with groups as plain Python: a thread for each work-item, and real barriers."""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hetero as ht
from tests import oracle

ATOMICS = {
    ht.atomic_add: np.add,
    ht.atomic_min: np.minimum,
    ht.atomic_max: np.maximum,
    ht.atomic_and: np.bitwise_and,
    ht.atomic_or: np.bitwise_or,
    ht.atomic_xor: np.bitwise_xor,
    ht.atomic_exchange: lambda old, new: new,
}


def run(function, shape, group, *arguments):
    item, size = threading.local(), math.prod(group)
    barrier, lock = threading.Barrier(size, timeout=60), threading.Lock()
    arrays, offered = {}, {}

    def by_axis(values):
        return lambda axis=None: oracle.on_axis(tuple(map(int, values())), axis)

    def local_array(shape, dtype):
        item.arrays += 1
        return arrays.setdefault(item.arrays, plain.of(np.zeros(shape, dtype)))

    def collective(combine):
        def call(x):
            offered[item.local] = x
            barrier.wait()
            result = combine(np.array([offered[each] for each in np.ndindex(group)]))
            barrier.wait()
            return result

        return call

    def atomic(combine):
        def call(a, index, value):
            with lock:
                old = a[index]
                a[index] = combine(old, oracle.cast(value, a.dtype))
            return old

        return call

    plain = oracle.Translation(
        {
            ht.global_id: by_axis(lambda: np.multiply(item.group, group) + item.local),
            ht.global_size: by_axis(lambda: shape),
            ht.local_id: by_axis(lambda: item.local),
            ht.group_id: by_axis(lambda: item.group),
            ht.group_size: by_axis(lambda: group),
            ht.group_count: by_axis(lambda: np.floor_divide(shape, group)),
            ht.barrier: barrier.wait,
            ht.local_array: local_array,
            ht.private_array: lambda shape, dtype: plain.of(np.zeros(shape, dtype)),
            ht.group_sum: collective(np.sum),
            ht.group_min: collective(np.min),
            ht.group_max: collective(np.max),
            ht.group_scan: collective(lambda x: x.cumsum().reshape(group)[item.local]),
            **{name: atomic(combine) for name, combine in ATOMICS.items()},
        }
    )
    function, arguments = plain.of(function), plain.of(arguments)

    def work_item(group_id, local_id):
        item.group, item.local, item.arrays = group_id, local_id, 0
        with np.errstate(all="ignore"):
            function(*arguments)

    with ThreadPoolExecutor(size) as threads:
        for group_id in np.ndindex(*np.floor_divide(shape, group)):
            list(threads.map(work_item, itertools.repeat(group_id), np.ndindex(group)))
