"""The programs in Warp, on the CPU, where it runs a launch on one thread."""

from functools import partial

import numpy as np

import hetero as ht
from benchmarks.programs.problems import Problem
from benchmarks.programs.references import DIFFUSION, STEPS_X, STEPS_Y, WEIGHTS
from benchmarks.timing import Contender, peer_module

wp = peer_module("warp")
wp.config.log_level = wp.LOG_WARNING  # its banner would break the table
wp.set_module_options({"enable_backward": False})

Floats, Floats2, Floats3 = (wp.array(dtype=float, ndim=rank) for rank in (1, 2, 3))
Integers, Integers2 = (wp.array(dtype=int, ndim=rank) for rank in (1, 2))
Image = wp.array(dtype=wp.uint8, ndim=2)
Populations = wp.types.vector(9, float)
_TILE = 256

# Warp needs `float(0)` and `int(0)` to declare a variable that a loop changes.
# ruff: noqa: UP018, RUF046


@wp.kernel
def copy(a: Floats, b: Floats):
    i = wp.tid()
    a[i] = b[i]


@wp.kernel
def mul(a: Floats, b: Floats, scalar: float):
    i = wp.tid()
    a[i] = scalar * b[i]


@wp.kernel
def add(a: Floats, b: Floats, c: Floats):
    i = wp.tid()
    a[i] = b[i] + c[i]


@wp.kernel
def triad(a: Floats, b: Floats, c: Floats, scalar: float):
    i = wp.tid()
    a[i] = b[i] + scalar * c[i]


@wp.kernel
def dot(total: Floats, b: Floats, c: Floats):
    start = wp.tid() * _TILE
    first = wp.tile_load(b, shape=_TILE, offset=start)
    second = wp.tile_load(c, shape=_TILE, offset=start)
    wp.tile_atomic_add(total, wp.tile_sum(wp.tile_map(wp.mul, first, second)))


@wp.kernel
def jacobi(out: Floats2, grid: Floats2):
    row, column = wp.tid()
    i, j = row + 1, column + 1
    out[i, j] = 0.25 * (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1])


@wp.kernel
def heat(out: Floats3, grid: Floats3):
    plane, row, column = wp.tid()
    i, j, k = plane + 1, row + 1, column + 1
    around = grid[i - 1, j, k] + grid[i + 1, j, k] + grid[i, j - 1, k] + grid[i, j + 1, k]
    around += grid[i, j, k - 1] + grid[i, j, k + 1]
    out[i, j, k] = grid[i, j, k] + DIFFUSION * (around - 6.0 * grid[i, j, k])


@wp.func
def normal(x: float):
    return 0.5 * (1.0 + wp.erf(x * 0.70710678))


@wp.kernel
def black_scholes(
    call: Floats,
    put: Floats,
    spot: Floats,
    strike: Floats,
    years: Floats,
    rate: float,
    volatility: float,
):
    i = wp.tid()
    spread = volatility * wp.sqrt(years[i])
    drift = (rate + 0.5 * volatility * volatility) * years[i]
    upper = (wp.log(spot[i] / strike[i]) + drift) / spread
    discounted = strike[i] * wp.exp(-rate * years[i])
    price = spot[i] * normal(upper) - discounted * normal(upper - spread)
    call[i] = price
    put[i] = price - spot[i] + discounted


@wp.kernel
def mandelbrot(counts: Integers2, left: float, top: float, step: float, limit: int):
    i, j = wp.tid()
    real, imaginary = left + float(j) * step, top + float(i) * step
    x = float(0)
    y = float(0)
    count = int(0)
    while count < limit and x * x + y * y <= 4.0:
        next_x = x * x - y * y + real
        y = 2.0 * x * y + imaginary
        x = next_x
        count += 1
    counts[i, j] = count


@wp.kernel
def nbody(accelerations: Floats2, positions: Floats2, masses: Floats, softening: float):
    i = wp.tid()
    position = wp.vec3(positions[i, 0], positions[i, 1], positions[i, 2])
    total = wp.vec3()
    for j in range(masses.shape[0]):
        offset = wp.vec3(positions[j, 0], positions[j, 1], positions[j, 2]) - position
        inverse = 1.0 / wp.sqrt(wp.length_sq(offset) + softening)
        total += masses[j] * inverse * inverse * inverse * offset
    for axis in range(3):
        accelerations[i, axis] = total[axis]


@wp.kernel
def spmv(y: Floats, starts: Integers, columns: Integers, values: Floats, x: Floats):
    row = wp.tid()
    total = float(0)
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total


@wp.kernel
def kmeans(labels: Integers, points: Floats2, centres: Floats2):
    i = wp.tid()
    nearest = int(0)
    least = float(wp.inf)
    for centre in range(centres.shape[0]):
        distance = float(0)
        for k in range(points.shape[1]):
            offset = points[i, k] - centres[centre, k]
            distance += offset * offset
        if distance < least:
            nearest = centre
            least = distance
    labels[i] = nearest


@wp.kernel
def softmax(out: Floats2, scores: Floats2):
    i = wp.tid()
    columns = scores.shape[1]
    largest = float(-wp.inf)
    total = float(0)
    for j in range(columns):
        largest = wp.max(largest, scores[i, j])
    for j in range(columns):
        power = wp.exp(scores[i, j] - largest)
        out[i, j] = power
        total += power
    for j in range(columns):
        out[i, j] = out[i, j] / total


@wp.func
def smoothed(first: wp.uint8, middle: wp.uint8, last: wp.uint8):
    return int(first) + 2 * int(middle) + int(last)


@wp.kernel
def sobel(edges: Image, image: Image):
    row, column = wp.tid()
    i, j = row + 1, column + 1
    left = smoothed(image[i - 1, j - 1], image[i, j - 1], image[i + 1, j - 1])
    right = smoothed(image[i - 1, j + 1], image[i, j + 1], image[i + 1, j + 1])
    above = smoothed(image[i - 1, j - 1], image[i - 1, j], image[i - 1, j + 1])
    below = smoothed(image[i + 1, j - 1], image[i + 1, j], image[i + 1, j + 1])
    across, down = right - left, below - above
    edges[i, j] = wp.uint8(wp.min(wp.sqrt(float(across * across + down * down)), 255.0))


@wp.kernel
def lattice_boltzmann(out: Floats3, populations: Floats3, omega: float):
    y, x = wp.tid()
    height, width = populations.shape[1], populations.shape[2]
    pulled = Populations()
    density = float(0)
    flow = wp.vec2()
    for q in range(wp.static(9)):
        step_x, step_y = wp.static(STEPS_X[q]), wp.static(STEPS_Y[q])
        pulled[q] = populations[q, (y - step_y + height) % height, (x - step_x + width) % width]
        density += pulled[q]
        flow += wp.vec2(float(step_x), float(step_y)) * pulled[q]
    u, v = flow[0] / density, flow[1] / density
    for q in range(wp.static(9)):
        along = float(wp.static(STEPS_X[q])) * u + float(wp.static(STEPS_Y[q])) * v
        series = 1.0 + 3.0 * along + 4.5 * along * along - 1.5 * (u * u + v * v)
        out[q, y, x] = pulled[q] + omega * (wp.static(WEIGHTS[q]) * density * series - pulled[q])


def contender(problem: Problem, device: ht.Device) -> Contender:
    arguments = problem.arguments(partial(wp.array, device="cpu"), np.generic.item)
    launch = partial(wp.launch, dim=problem.shape)
    if problem.name == "dot":
        launch = partial(wp.launch_tiled, dim=[-(-problem.shape[0] // _TILE)], block_dim=_TILE)
    return Contender(
        "Warp",
        partial(launch, globals()[problem.name], inputs=arguments, device="cpu"),
        lambda: [each.numpy() for each in arguments[: len(problem.outputs)]],
    )
