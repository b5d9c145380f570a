"""A 3 by 3 by 3 median filter, which removes speckles from a stack of images."""

import numpy as np

import hetero as ht


@ht.kernel
def median(out, stack):
    """At an edge the window is smaller, as a slice is in NumPy."""
    z, y, x = ht.global_id()
    window = stack[max(z - 1, 0) : z + 2, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
    out[z, y, x] = np.median(window)


def despeckle(stack):
    out = np.empty_like(stack)
    median[stack.shape](out, stack)
    return out


def speckled_ball(shape=(64, 256, 256), seed=0):
    """A bright ball, and the same with a tenth of its voxels replaced by noise."""
    z, y, x = np.ix_(*(np.linspace(-1, 1, length, dtype=np.float32) for length in shape))
    clean, random = np.exp(-4 * (z * z + y * y + x * x) ** 2), np.random.default_rng(seed)
    return clean, np.where(random.random(shape) < 0.1, random.random(shape, np.float32), clean)


if __name__ == "__main__":
    clean, noisy = speckled_ball()
    before, after = (abs(each - clean).mean() for each in (noisy, despeckle(noisy)))
    print(f"the mean error falls from {before:.4f} to {after:.4f}")
