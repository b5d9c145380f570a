"""A Monte Carlo integral over the unit square, with the same samples on every device."""

import math

import numpy as np

import hetero as ht

GROUP = 256


@ht.kernel(group=GROUP)
def sample(sums, function, count, seed):
    i = ht.global_id()
    value = function(ht.random.uniform(seed, i), ht.random.uniform(seed, i, draw=1))
    value = value if i < count else 0
    total, squares = ht.group_sum(value), ht.group_sum(value * value)
    if ht.local_id() == 0:
        sums[0, ht.group_id()], sums[1, ht.group_id()] = total, squares


def integrate(function, count, seed=0):
    """The estimate, and its standard error."""
    size = ht.round_up(count, GROUP)
    sums = ht.empty((2, size // GROUP), np.float32)
    sample[size](sums, function, count, seed)
    mean, mean_square = ht.reduce(sums, axis=1).numpy() / count
    return mean, math.sqrt((mean_square - mean * mean) / count)


def ripple(x, y):
    return math.exp(-x * y) * math.cos(5 * x)


if __name__ == "__main__":
    print("{:.5f} +- {:.5f}".format(*integrate(ripple, 10**7)))
