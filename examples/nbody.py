"""Gravity between all pairs of bodies. A group shares each batch of them in local memory."""

import math

import numpy as np

import hetero as ht

GROUP = 128
SOFTENING = 0.01  # keeps a body's pull on itself at zero, and close ones finite


@ht.kernel(group=GROUP)
def accelerate(out, positions, masses):
    i, local, count = ht.global_id(), ht.local_id(), len(masses)
    own = min(i, count - 1)  # work-items past the end still help with the loading
    x, y, z = positions[0, own], positions[1, own], positions[2, own]
    batch = ht.local_array((4, GROUP), masses.dtype)
    ax = ay = az = 0.0
    for start in range(0, count, GROUP):
        other = min(start + local, count - 1)
        for axis in range(3):
            batch[axis, local] = positions[axis, other]
        batch[3, local] = masses[other] if start + local < count else 0
        ht.barrier()
        for k in range(GROUP):
            dx, dy, dz = batch[0, k] - x, batch[1, k] - y, batch[2, k] - z
            squared = dx * dx + dy * dy + dz * dz + SOFTENING**2
            pull = batch[3, k] / (squared * math.sqrt(squared))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        ht.barrier()
    if i < count:
        out[0, i], out[1, i], out[2, i] = ax, ay, az


def accelerations(positions, masses):
    """`positions` is `(3, n)`, and so is the result."""
    out = np.empty_like(positions)
    accelerate[ht.round_up(len(masses), GROUP)](out, positions, masses)
    return out


if __name__ == "__main__":
    positions = np.random.default_rng(0).standard_normal((3, 10_000), np.float32)
    masses = np.full(10_000, 1e-4, np.float32)
    inward = -(accelerations(positions, masses) * positions).sum(axis=0) > 0
    print(f"{inward.mean():.1%} of the bodies fall towards the centre")
