"""The programs in plain hetero: all checks on, default precision, no tuning."""

import math

import numpy as np

import hetero as ht
from benchmarks.programs.problems import Problem
from benchmarks.programs.references import DIFFUSION, STEPS_X, STEPS_Y, WEIGHTS
from benchmarks.timing import Contender


@ht.kernel
def copy(a, b):
    i = ht.global_id()
    a[i] = b[i]


@ht.kernel
def mul(a, b, scalar):
    i = ht.global_id()
    a[i] = scalar * b[i]


@ht.kernel
def add(a, b, c):
    i = ht.global_id()
    a[i] = b[i] + c[i]


@ht.kernel
def triad(a, b, c, scalar):
    i = ht.global_id()
    a[i] = b[i] + scalar * c[i]


@ht.kernel
def dot(total, b, c):
    i = ht.global_id()
    ht.atomic_add(total, 0, b[i] * c[i])


@ht.kernel
def jacobi(out, grid):
    i, j = ht.global_id(0) + 1, ht.global_id(1) + 1
    out[i, j] = 0.25 * (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1])


@ht.kernel
def heat(out, grid):
    i, j, k = ht.global_id(0) + 1, ht.global_id(1) + 1, ht.global_id(2) + 1
    around = grid[i - 1, j, k] + grid[i + 1, j, k] + grid[i, j - 1, k] + grid[i, j + 1, k]
    around += grid[i, j, k - 1] + grid[i, j, k + 1]
    out[i, j, k] = grid[i, j, k] + DIFFUSION * (around - 6 * grid[i, j, k])


def normal(x):
    return 0.5 * (1 + math.erf(x * math.sqrt(0.5)))


@ht.kernel
def black_scholes(call, put, spot, strike, years, rate, volatility):
    i = ht.global_id()
    spread = volatility * math.sqrt(years[i])
    drift = (rate + 0.5 * volatility * volatility) * years[i]
    upper = (math.log(spot[i] / strike[i]) + drift) / spread
    discounted = strike[i] * math.exp(-rate * years[i])
    price = spot[i] * normal(upper) - discounted * normal(upper - spread)
    call[i] = price
    put[i] = price - spot[i] + discounted


@ht.kernel
def mandelbrot(counts, left, top, step, limit):
    i, j = ht.global_id()
    real, imaginary = left + j * step, top + i * step
    x, y, count = 0.0, 0.0, 0
    while count < limit and x * x + y * y <= 4:
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        count += 1
    counts[i, j] = count


@ht.kernel
def nbody(accelerations, positions, masses, softening):
    i = ht.global_id()
    x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
    ax, ay, az = 0.0, 0.0, 0.0
    for j in range(len(masses)):
        dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
        inverse = 1 / math.sqrt(dx * dx + dy * dy + dz * dz + softening)
        pull = masses[j] * inverse * inverse * inverse
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


@ht.kernel
def spmv(y, starts, columns, values, x):
    row = ht.global_id()
    total = 0.0
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total


@ht.kernel
def kmeans(labels, points, centres):
    i = ht.global_id()
    nearest, least = 0, math.inf
    for centre in range(len(centres)):
        distance = 0.0
        for k in range(points.shape[1]):
            offset = points[i, k] - centres[centre, k]
            distance += offset * offset
        if distance < least:
            nearest, least = centre, distance
    labels[i] = nearest


@ht.kernel
def softmax(out, scores):
    i, columns = ht.global_id(), scores.shape[1]
    largest, total = -math.inf, 0.0
    for j in range(columns):
        largest = max(largest, scores[i, j])
    for j in range(columns):
        power = math.exp(scores[i, j] - largest)
        out[i, j] = power
        total += power
    for j in range(columns):
        out[i, j] /= total


def smoothed(first, middle, last):
    return int(first) + 2 * int(middle) + int(last)


@ht.kernel
def sobel(edges, image):
    i, j = ht.global_id(0) + 1, ht.global_id(1) + 1
    left = smoothed(image[i - 1, j - 1], image[i, j - 1], image[i + 1, j - 1])
    right = smoothed(image[i - 1, j + 1], image[i, j + 1], image[i + 1, j + 1])
    above = smoothed(image[i - 1, j - 1], image[i - 1, j], image[i - 1, j + 1])
    below = smoothed(image[i + 1, j - 1], image[i + 1, j], image[i + 1, j + 1])
    across, down = right - left, below - above
    edges[i, j] = min(math.sqrt(np.float32(across * across + down * down)), 255)


@ht.kernel
def lattice_boltzmann(out, populations, omega):
    y, x = ht.global_id()
    _, height, width = populations.shape
    pulled = ht.private_array(9, np.float32)
    density, u, v = 0.0, 0.0, 0.0
    for q in range(9):
        pulled[q] = populations[q, (y - STEPS_Y[q]) % height, (x - STEPS_X[q]) % width]
        density += pulled[q]
        u += STEPS_X[q] * pulled[q]
        v += STEPS_Y[q] * pulled[q]
    u, v = u / density, v / density
    for q in range(9):
        along = STEPS_X[q] * u + STEPS_Y[q] * v
        series = 1 + 3 * along + 4.5 * along * along - 1.5 * (u * u + v * v)
        out[q, y, x] = pulled[q] + omega * (WEIGHTS[q] * density * series - pulled[q])


def launch(problem: Problem, device: ht.Device | str) -> tuple:
    """The launcher and its arguments: for `launcher(*arguments)`, `.source` or `.assembly`."""
    arguments = problem.arguments(lambda array: ht.array(array, device=device))
    return globals()[problem.name][problem.shape], arguments


def contender(problem: Problem, device: ht.Device) -> Contender:
    launcher, arguments = launch(problem, device)
    return Contender(
        "hetero",
        lambda: launcher(*arguments),
        lambda: [each.numpy() for each in arguments[: len(problem.outputs)]],
        wait=device.synchronize,
    )
