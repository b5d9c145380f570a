"""A histogram of bytes, in two ways: by plain atomics, and with bins in local memory."""

import numpy as np

import hetero as ht

BINS = 256
PIXELS_PER_ITEM = 64


@ht.kernel
def count(bins, pixels):
    """The compiler gives each thread or group its own bins, since the old count is not used."""
    ht.atomic_add(bins, pixels[ht.global_id()], 1)


@ht.kernel(group=BINS)
def count_in_groups(bins, pixels):
    """The same, spelt out."""
    own = ht.local_array(BINS, bins.dtype)
    local = ht.local_id()
    own[local] = 0
    ht.barrier()
    for step in range(PIXELS_PER_ITEM):
        k = (ht.group_id() * PIXELS_PER_ITEM + step) * BINS + local
        if k < len(pixels):
            ht.atomic_add(own, pixels[k], 1)
    ht.barrier()
    ht.atomic_add(bins, local, own[local])


def histogram(pixels, *, in_groups=False):
    bins, pixels = np.zeros(BINS, np.int64), pixels.ravel()
    if in_groups:
        count_in_groups[ht.round_up(-(-len(pixels) // PIXELS_PER_ITEM), BINS)](bins, pixels)
    else:
        count[len(pixels)](bins, pixels)
    return bins


if __name__ == "__main__":
    pixels = np.random.default_rng(0).binomial(255, 0.3, 10**7).astype(np.uint8)
    print(f"the commonest level is {histogram(pixels).argmax()}")
