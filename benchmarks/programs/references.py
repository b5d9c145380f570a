"""Each program in NumPy: what the work-items `at`, an array of indices for each axis, write."""

import math

import numpy as np

DIFFUSION = 0.125

# The nine velocities of the D2Q9 lattice.
STEPS_X = (0, 1, 0, -1, 0, 1, -1, -1, 1)
STEPS_Y = (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS = (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4)


def copy(at, b):
    return b[at]


def mul(at, b, scalar):
    return scalar * b[at]


def add(at, b, c):
    return b[at] + c[at]


def triad(at, b, c, scalar):
    return b[at] + scalar * c[at]


def dot(at, b, c):
    return np.sum(b * c)


def _neighbours(at, grid):
    centre, steps = np.array(at) + 1, np.eye(grid.ndim, dtype=int)[:, :, None]
    return sum(grid[*(centre + step)] + grid[*(centre - step)] for step in steps)


def jacobi(at, grid):
    return _neighbours(at, grid) / 4


def heat(at, grid):
    centre = grid[1:, 1:, 1:][at]
    return centre + DIFFUSION * (_neighbours(at, grid) - 6 * centre)


def black_scholes(at, spot, strike, years, rate, volatility):
    normal = np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2)
    spot, strike, years = (each[at].astype(float) for each in (spot, strike, years))
    spread = volatility * np.sqrt(years)
    upper = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    lower, discounted = upper - spread, strike * np.exp(-rate * years)
    call = spot * normal(upper) - discounted * normal(lower)
    return call, discounted * normal(-lower) - spot * normal(-upper)


def mandelbrot(at, left, top, step, limit):
    i, j = np.array(at, np.float32)
    point = (left + j * step) + 1j * (top + i * step)
    z, counts = np.zeros_like(point), np.zeros(len(point), int)
    for _ in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        z[inside] = z[inside] ** 2 + point[inside]
        counts += inside
    return counts


def nbody(at, positions, masses, softening):
    def acceleration(position):
        offsets = positions - position
        return masses * (np.einsum("ij,ij->i", offsets, offsets) + softening) ** -1.5 @ offsets

    return [acceleration(each) for each in positions[at].astype(float)]


def spmv(at, starts, columns, values, x):
    rows = map(slice, starts[at], starts[1:][at])
    return [values[row] @ x[columns[row]] for row in rows]


def kmeans(at, points, centres):
    return ((points[at][:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)


def softmax(at, scores):
    powers = np.exp(scores[at].astype(float))
    return powers / powers.sum(axis=1, keepdims=True)


def sobel(at, image):
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3))[at]
    weights = np.outer((1, 2, 1), (-1, 0, 1))
    across, down = (np.tensordot(windows, each) for each in (weights, weights.T))
    return np.minimum(np.hypot(across, down), 255).astype(int)


def lattice_boltzmann(at, populations, omega):
    (y, x), (_, height, width) = at, populations.shape
    steps_x, steps_y, weights = (np.array(each)[:, None] for each in (STEPS_X, STEPS_Y, WEIGHTS))
    pulled = populations[np.arange(9)[:, None], (y - steps_y) % height, (x - steps_x) % width]
    density = pulled.sum(axis=0)
    u, v = ((steps * pulled).sum(axis=0) / density for steps in (steps_x, steps_y))
    along = steps_x * u + steps_y * v
    equilibrium = weights * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u**2 + v**2))
    return pulled + omega * (equilibrium - pulled)
