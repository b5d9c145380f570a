"""A ball of snow that falls and breaks, by the material point method in three dimensions.

Particles carry the material, and a grid carries the forces. The method is MLS-MPM (Hu et al.,
2018), with the snow of Stomakhin et al. (2013).
"""

from dataclasses import dataclass

import numpy as np

import hetero as ht

EYE = np.eye(3, dtype=np.float32)
WALL = 3  # cells


@dataclass
class Snow:
    young: float = 400.0
    poisson: float = 0.2
    hardening: float = 10.0
    least_stretch: float = 1 - 0.025  # beyond these it gives way for good
    most_stretch: float = 1 + 0.0075

    @property
    def shear(self):
        return self.young / (2 + 2 * self.poisson)

    @property
    def lame(self):
        return self.young * self.poisson / ((1 + self.poisson) * (1 - 2 * self.poisson))


@dataclass
class Particles:
    position: np.ndarray  # (n, 3), in the unit cube
    velocity: np.ndarray  # (n, 3)
    affine: np.ndarray  # (n, 3, 3): how the velocity changes round the particle
    strain: np.ndarray  # (n, 3, 3): the elastic deformation
    packing: np.ndarray  # (n,): the volume that is left after plastic deformation


def neighbours(position, cells):
    """Yield the 27 nodes round a position, each with its weight and its offset in cells."""
    base = np.floor(position * cells - 0.5)
    inside = position * cells - base
    w = np.array([0.5 * (1.5 - inside) ** 2, 0.75 - (inside - 1) ** 2, 0.5 * (inside - 0.5) ** 2])
    x, y, z = base.astype(np.int32)
    for a, b, c in np.ndindex(3, 3, 3):
        yield (x + a, y + b, z + c), w[a, 0] * w[b, 1] * w[c, 2], np.float32((a, b, c)) - inside


@ht.kernel
def scatter(grid, particles, snow, dt):
    """Deform each particle, and add its momentum and its mass to the grid."""
    p, cells, eye = ht.global_id(), len(grid), np.eye(3, dtype=np.float32)
    u, sizes, vt = np.linalg.svd((eye + dt * particles.affine[p]) @ particles.strain[p])
    elastic = np.clip(sizes, snow.least_stretch, snow.most_stretch)
    particles.packing[p] *= np.prod(sizes / elastic)
    particles.strain[p] = strain = u * elastic @ vt

    volume = elastic.prod()
    hardness = np.clip(np.exp(snow.hardening * (1 - particles.packing[p])), 0.1, 5)
    stress = 2 * snow.shear * (strain - u @ vt) @ strain.T + snow.lame * volume * (volume - 1) * eye
    affine = particles.affine[p] / cells - 4 * dt * cells * hardness * stress
    velocity = particles.velocity[p].copy()
    for node, weight, offset in neighbours(particles.position[p], cells):
        ht.atomic_add(grid, node, weight * np.float32((*(velocity + affine @ offset), 1)))


@ht.kernel
def push(grid, dt):
    """Turn each node's momentum into a velocity, with gravity and the walls."""
    node = ht.global_id()
    if (mass := grid[node][3]) > 0:
        velocity = grid[node][:3] / mass
        velocity[1] -= 9.8 * dt
        place = np.array(node)
        is_blocked = np.where(velocity < 0, place < WALL, place >= len(grid) - WALL)
        grid[node][:3] = np.where(is_blocked, 0, velocity)


@ht.kernel
def gather(particles, grid, dt):
    p, cells = ht.global_id(), len(grid)
    velocity, affine = np.zeros(3, np.float32), np.zeros((3, 3), np.float32)
    for node, weight, offset in neighbours(particles.position[p], cells):
        share = weight * grid[node][:3]
        velocity += share
        affine += np.outer(share, offset)
    particles.velocity[p], particles.affine[p] = velocity, 4 * cells * affine
    particles.position[p] += dt * velocity


def snowball(count, seed=0):
    """The host's arrays for a spinning ball that is about to hit the floor."""
    random = np.random.default_rng(seed)
    directions = random.normal(size=(count, 3))
    radii = 0.2 * random.random((count, 1)) ** (1 / 3)
    offsets = radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = offsets[np.lexsort((offsets // 0.02).T[::-1])]  # neighbours side by side in memory
    velocities = np.cross((0, 0, 4), offsets) + np.array((0.5, -4, 0))
    arrays = offsets + np.array((0.5, 0.3, 0.5)), velocities, np.zeros((count, 3, 3))
    return [np.float32(each) for each in (*arrays, np.tile(EYE, (count, 1, 1)), np.ones(count))]


def step(particles, grid, snow, dt):
    grid[...] = 0
    scatter[len(particles.position)](grid, particles, snow, dt)
    push[grid.shape[:3]](grid, dt)
    gather[len(particles.position)](particles, grid, dt)


def simulate(count=20_000, cells=48, steps=400, dt=1e-4):
    """Return the particles' positions at the end."""
    particles = Particles(*map(ht.array, snowball(count)))
    grid = ht.zeros((cells, cells, cells, 4), np.float32)
    for _ in range(steps):
        step(particles, grid, Snow(), dt)
    return particles.position.numpy()


if __name__ == "__main__":
    heights = simulate()[:, 1]
    print(f"the ball was 0.40 high, and is now {np.ptp(heights):.2f}")
