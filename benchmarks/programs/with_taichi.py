"""The programs in Taichi, on the CPU. They take fields, whose shapes it compiles in."""

import contextlib
import io
import math
import os

import numpy as np

import hetero as ht
from benchmarks.programs.problems import Problem
from benchmarks.programs.references import DIFFUSION, STEPS_X, STEPS_Y, WEIGHTS
from benchmarks.timing import Contender, peer_module

os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "0")  # its banners would break the table
ti = peer_module("taichi")
Field = ti.template()
_TYPES = {"float32": ti.f32, "int32": ti.i32, "uint8": ti.u8}


@ti.kernel
def copy(a: Field, b: Field):
    for i in a:
        a[i] = b[i]


@ti.kernel
def mul(a: Field, b: Field, scalar: float):
    for i in a:
        a[i] = scalar * b[i]


@ti.kernel
def add(a: Field, b: Field, c: Field):
    for i in a:
        a[i] = b[i] + c[i]


@ti.kernel
def triad(a: Field, b: Field, c: Field, scalar: float):
    for i in a:
        a[i] = b[i] + scalar * c[i]


@ti.kernel
def dot(out: Field, b: Field, c: Field):
    total = 0.0  # Taichi sums a scalar in thread-local storage, but not an element of a 1-D field
    for i in b:
        total += b[i] * c[i]
    out[0] = total


@ti.kernel
def jacobi(out: Field, grid: Field):
    for i, j in ti.ndrange((1, grid.shape[0] - 1), (1, grid.shape[1] - 1)):
        out[i, j] = 0.25 * (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1])


@ti.kernel
def heat(out: Field, grid: Field):
    depth, height, width = ti.static(grid.shape)
    for i, j, k in ti.ndrange((1, depth - 1), (1, height - 1), (1, width - 1)):
        around = grid[i - 1, j, k] + grid[i + 1, j, k] + grid[i, j - 1, k] + grid[i, j + 1, k]
        around += grid[i, j, k - 1] + grid[i, j, k + 1]
        out[i, j, k] = grid[i, j, k] + DIFFUSION * (around - 6 * grid[i, j, k])


@ti.func
def erf(x):
    """Taichi has none. This is Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * abs(x))
    series = 0.254829592 + t * (
        -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    )
    magnitude = 1 - t * series * ti.exp(-x * x)
    return ti.select(x < 0, -magnitude, magnitude)


@ti.func
def normal(x):
    return 0.5 * (1 + erf(x * 0.70710678))


@ti.kernel
def black_scholes(
    call: Field,
    put: Field,
    spot: Field,
    strike: Field,
    years: Field,
    rate: float,
    volatility: float,
):
    for i in call:
        spread = volatility * ti.sqrt(years[i])
        drift = (rate + 0.5 * volatility * volatility) * years[i]
        upper = (ti.log(spot[i] / strike[i]) + drift) / spread
        discounted = strike[i] * ti.exp(-rate * years[i])
        price = spot[i] * normal(upper) - discounted * normal(upper - spread)
        call[i] = price
        put[i] = price - spot[i] + discounted


@ti.kernel
def mandelbrot(counts: Field, left: float, top: float, step: float, limit: int):
    for i, j in counts:
        real, imaginary = left + j * step, top + i * step
        x, y, count = 0.0, 0.0, 0
        while count < limit and x * x + y * y <= 4:
            x, y = x * x - y * y + real, 2 * x * y + imaginary
            count += 1
        counts[i, j] = count


@ti.kernel
def nbody(accelerations: Field, positions: Field, masses: Field, softening: float):
    for i in masses:
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(masses.shape[0]):
            dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
            inverse = ti.rsqrt(dx * dx + dy * dy + dz * dz + softening)
            pull = masses[j] * inverse * inverse * inverse
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


@ti.kernel
def spmv(y: Field, starts: Field, columns: Field, values: Field, x: Field):
    for row in y:
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@ti.kernel
def kmeans(labels: Field, points: Field, centres: Field):
    for i in labels:
        nearest, least = 0, math.inf
        for centre in range(centres.shape[0]):
            distance = 0.0
            for k in range(points.shape[1]):
                offset = points[i, k] - centres[centre, k]
                distance += offset * offset
            if distance < least:
                nearest, least = centre, distance
        labels[i] = nearest


@ti.kernel
def softmax(out: Field, scores: Field):
    rows, columns = ti.static(scores.shape)
    for i in range(rows):
        largest, total = -math.inf, 0.0
        for j in range(columns):
            largest = ti.max(largest, scores[i, j])
        for j in range(columns):
            power = ti.exp(scores[i, j] - largest)
            out[i, j] = power
            total += power
        for j in range(columns):
            out[i, j] = out[i, j] / total


@ti.func
def smoothed(first, middle, last):
    return int(first) + 2 * int(middle) + int(last)


@ti.kernel
def sobel(edges: Field, image: Field):
    for i, j in ti.ndrange((1, image.shape[0] - 1), (1, image.shape[1] - 1)):
        left = smoothed(image[i - 1, j - 1], image[i, j - 1], image[i + 1, j - 1])
        right = smoothed(image[i - 1, j + 1], image[i, j + 1], image[i + 1, j + 1])
        above = smoothed(image[i - 1, j - 1], image[i - 1, j], image[i - 1, j + 1])
        below = smoothed(image[i + 1, j - 1], image[i + 1, j], image[i + 1, j + 1])
        across, down = right - left, below - above
        edges[i, j] = ti.u8(ti.min(ti.sqrt(float(across * across + down * down)), 255))


@ti.kernel
def lattice_boltzmann(out: Field, populations: Field, omega: float):
    height, width = ti.static(populations.shape[1], populations.shape[2])
    for y, x in ti.ndrange(height, width):
        pulled = ti.Vector.zero(float, 9)
        density, u, v = 0.0, 0.0, 0.0
        for q in ti.static(range(9)):
            pulled[q] = populations[q, (y - STEPS_Y[q]) % height, (x - STEPS_X[q]) % width]
            density += pulled[q]
            u += STEPS_X[q] * pulled[q]
            v += STEPS_Y[q] * pulled[q]
        u, v = u / density, v / density
        for q in ti.static(range(9)):
            along = STEPS_X[q] * u + STEPS_Y[q] * v
            series = 1 + 3 * along + 4.5 * along * along - 1.5 * (u * u + v * v)
            out[q, y, x] = pulled[q] + omega * (WEIGHTS[q] * density * series - pulled[q])


def _field(array: np.ndarray):
    field = ti.field(_TYPES[array.dtype.name], array.shape)
    field.from_numpy(array)
    return field


def contender(problem: Problem, device: ht.Device) -> Contender:
    """Ends the last contender: starting Taichi afresh is what frees its fields."""
    with contextlib.redirect_stdout(io.StringIO()):
        ti.init(ti.cpu, fast_math=False)
    kernel, arguments = globals()[problem.name], problem.arguments(_field, np.generic.item)
    return Contender(
        "Taichi",
        lambda: kernel(*arguments),
        lambda: [each.to_numpy() for each in arguments[: len(problem.outputs)]],
        wait=ti.sync,
    )
