"""Checks a tape against central differences in float64, which know nothing of adjoints."""

import numpy as np

import hetero as ht
from tests.helpers import need_float64


def taped(function, values, seed=None, memory=None):
    """The function's result, and its gradients. It gets device arrays, and may overwrite them."""
    arrays = [ht.array(each) for each in values]
    with ht.tape(memory) as tape:
        result = function(*arrays)
    return result.numpy(), [each.numpy() for each in tape.gradient(result, arrays, seed)]


def check_gradient(function, *values, memory=None, step=1e-6, tolerance=2e-6):
    """Compare the slopes of a random sum of the results, in random directions for each input."""
    need_float64()
    random = np.random.default_rng(1)

    def run(given):
        return function(*map(ht.array, given)).numpy()

    plain = run(values)
    seed = random.normal(size=plain.shape)
    result, gradients = taped(function, values, seed, memory)
    np.testing.assert_allclose(result, plain, rtol=1e-12, atol=1e-12)
    for place, (value, gradient) in enumerate(zip(values, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (value.shape, value.dtype)
        for _ in range(2):
            way = random.normal(size=value.shape)
            if value.dtype.kind == "c":
                way = way + 1j * random.normal(size=value.shape)
            above, below = (
                run([*values[:place], value + sign * step * way, *values[place + 1 :]])
                for sign in (1, -1)
            )
            terms = (above - below) / (2 * step) * seed
            found, scale = (gradient.conj() * way).real.sum(), 1 + np.sqrt((terms**2).sum())
            assert abs(found - terms.sum()) <= tolerance * scale, (place, found, terms.sum())
    return gradients


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.3, 1.3, shape)
