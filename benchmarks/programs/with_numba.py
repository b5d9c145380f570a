"""The programs in numba's `prange`. A Python number would make float32 arithmetic float64."""

import math

import numpy as np
from numba import float32, njit, prange

import hetero as ht
from benchmarks.programs.problems import Problem
from benchmarks.programs.references import DIFFUSION, STEPS_X, STEPS_Y, WEIGHTS
from benchmarks.timing import Contender

parallel = njit(parallel=True)
# Numba compiles global arrays in as constants.
_STEPS_X, _STEPS_Y, _WEIGHTS = np.array(STEPS_X), np.array(STEPS_Y), np.array(WEIGHTS, np.float32)


@parallel
def copy(a, b):
    for i in prange(len(a)):
        a[i] = b[i]


@parallel
def mul(a, b, scalar):
    for i in prange(len(a)):
        a[i] = scalar * b[i]


@parallel
def add(a, b, c):
    for i in prange(len(a)):
        a[i] = b[i] + c[i]


@parallel
def triad(a, b, c, scalar):
    for i in prange(len(a)):
        a[i] = b[i] + scalar * c[i]


@parallel
def dot(out, b, c):
    total = float32(0)
    for i in prange(len(b)):
        total += b[i] * c[i]
    out[0] = total


@parallel
def jacobi(out, grid):
    for i in prange(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
            out[i, j] = float32(0.25) * around


@parallel
def heat(out, grid):
    for i in prange(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            for k in range(1, grid.shape[2] - 1):
                centre = grid[i, j, k]
                around = grid[i - 1, j, k] + grid[i + 1, j, k] + grid[i, j - 1, k]
                around += grid[i, j + 1, k] + grid[i, j, k - 1] + grid[i, j, k + 1]
                out[i, j, k] = centre + float32(DIFFUSION) * (around - float32(6) * centre)


@njit
def normal(x):
    return float32(0.5) * (float32(1) + math.erf(x * float32(math.sqrt(0.5))))


@parallel
def black_scholes(call, put, spot, strike, years, rate, volatility):
    for i in prange(len(call)):
        spread = volatility * math.sqrt(years[i])
        drift = (rate + float32(0.5) * volatility * volatility) * years[i]
        upper = (math.log(spot[i] / strike[i]) + drift) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        price = spot[i] * normal(upper) - discounted * normal(upper - spread)
        call[i] = price
        put[i] = price - spot[i] + discounted


@parallel
def mandelbrot(counts, left, top, step, limit):
    for i in prange(counts.shape[0]):
        for j in range(counts.shape[1]):
            real, imaginary = left + float32(j) * step, top + float32(i) * step
            x, y, count = float32(0), float32(0), 0
            while count < limit and x * x + y * y <= float32(4):
                x, y = x * x - y * y + real, float32(2) * x * y + imaginary
                count += 1
            counts[i, j] = count


@parallel
def nbody(accelerations, positions, masses, softening):
    for i in prange(len(masses)):
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        ax, ay, az = float32(0), float32(0), float32(0)
        for j in range(len(masses)):
            dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + softening)
            pull = masses[j] * inverse * inverse * inverse
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


@parallel
def spmv(y, starts, columns, values, x):
    for row in prange(len(y)):
        total = float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@parallel
def kmeans(labels, points, centres):
    for i in prange(len(points)):
        nearest, least = 0, float32(math.inf)
        for centre in range(len(centres)):
            distance = float32(0)
            for k in range(points.shape[1]):
                offset = points[i, k] - centres[centre, k]
                distance += offset * offset
            if distance < least:
                nearest, least = centre, distance
        labels[i] = nearest


@parallel
def softmax(out, scores):
    rows, columns = scores.shape
    for i in prange(rows):
        largest, total = float32(-math.inf), float32(0)
        for j in range(columns):
            largest = max(largest, scores[i, j])
        for j in range(columns):
            power = math.exp(scores[i, j] - largest)
            out[i, j] = power
            total += power
        for j in range(columns):
            out[i, j] /= total


@njit
def smoothed(first, middle, last):
    return np.int32(first) + 2 * np.int32(middle) + np.int32(last)


@parallel
def sobel(edges, image):
    for i in prange(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            left = smoothed(image[i - 1, j - 1], image[i, j - 1], image[i + 1, j - 1])
            right = smoothed(image[i - 1, j + 1], image[i, j + 1], image[i + 1, j + 1])
            above = smoothed(image[i - 1, j - 1], image[i - 1, j], image[i - 1, j + 1])
            below = smoothed(image[i + 1, j - 1], image[i + 1, j], image[i + 1, j + 1])
            across, down = right - left, below - above
            square = float32(np.int32(across * across + down * down))
            edges[i, j] = min(math.sqrt(square), float32(255))


@parallel
def lattice_boltzmann(out, populations, omega):
    _, height, width = populations.shape
    for y in prange(height):
        pulled = np.empty(9, np.float32)
        for x in range(width):
            density, u, v = float32(0), float32(0), float32(0)
            for q in range(9):
                pulled[q] = populations[q, (y - _STEPS_Y[q]) % height, (x - _STEPS_X[q]) % width]
                density += pulled[q]
                u += float32(_STEPS_X[q]) * pulled[q]
                v += float32(_STEPS_Y[q]) * pulled[q]
            u, v = u / density, v / density
            for q in range(9):
                along = float32(_STEPS_X[q]) * u + float32(_STEPS_Y[q]) * v
                series = float32(1) + float32(3) * along + float32(4.5) * along * along
                series -= float32(1.5) * (u * u + v * v)
                out[q, y, x] = pulled[q] + omega * (_WEIGHTS[q] * density * series - pulled[q])


def contender(problem: Problem, device: ht.Device) -> Contender:
    function, arguments = globals()[problem.name], problem.arguments(np.copy)
    return Contender(
        "numba prange", lambda: function(*arguments), lambda: arguments[: len(problem.outputs)]
    )
