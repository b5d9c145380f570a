"""The programs in numba.cuda. A Python number would make float32 arithmetic float64."""

import math

import numpy as np
from numba import float32, int32

import hetero as ht
from benchmarks.programs.geometry import GROUP_SIZE, counts_and_group
from benchmarks.programs.problems import Problem
from benchmarks.programs.references import DIFFUSION, STEPS_X, STEPS_Y, WEIGHTS
from benchmarks.timing import Contender, peer_module

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda needs it, and NumPy 2.5 has none
cuda, libdevice = peer_module("numba.cuda"), peer_module("numba.cuda.libdevice")
_WEIGHTS = tuple(map(np.float32, WEIGHTS))


@cuda.jit
def copy(a, b):
    i = cuda.grid(1)
    if i < len(a):
        a[i] = b[i]


@cuda.jit
def mul(a, b, scalar):
    i = cuda.grid(1)
    if i < len(a):
        a[i] = scalar * b[i]


@cuda.jit
def add(a, b, c):
    i = cuda.grid(1)
    if i < len(a):
        a[i] = b[i] + c[i]


@cuda.jit
def triad(a, b, c, scalar):
    i = cuda.grid(1)
    if i < len(a):
        a[i] = b[i] + scalar * c[i]


@cuda.jit
def dot(partial_sums, b, c):
    sums, thread = cuda.shared.array(GROUP_SIZE, float32), cuda.threadIdx.x
    total = float32(0)
    for i in range(cuda.grid(1), len(b), cuda.gridsize(1)):
        total += b[i] * c[i]
    sums[thread] = total
    reach = GROUP_SIZE // 2
    while reach > 0:
        cuda.syncthreads()
        if thread < reach:
            sums[thread] += sums[thread + reach]
        reach //= 2
    if thread == 0:
        partial_sums[cuda.blockIdx.x] = sums[0]


@cuda.jit
def jacobi(out, grid):
    j, i = cuda.grid(2)
    i, j = i + 1, j + 1
    if i < grid.shape[0] - 1 and j < grid.shape[1] - 1:
        around = grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
        out[i, j] = float32(0.25) * around


@cuda.jit
def heat(out, grid):
    k, j, i = cuda.grid(3)
    i, j, k = i + 1, j + 1, k + 1
    if i < grid.shape[0] - 1 and j < grid.shape[1] - 1 and k < grid.shape[2] - 1:
        around = grid[i - 1, j, k] + grid[i + 1, j, k] + grid[i, j - 1, k] + grid[i, j + 1, k]
        around += grid[i, j, k - 1] + grid[i, j, k + 1]
        out[i, j, k] = grid[i, j, k] + float32(DIFFUSION) * (around - float32(6) * grid[i, j, k])


@cuda.jit(device=True)
def normal(x):
    return float32(0.5) * (float32(1) + math.erf(x * float32(0.70710678)))


@cuda.jit
def black_scholes(call, put, spot, strike, years, rate, volatility):
    i = cuda.grid(1)
    if i < len(call):
        spread = volatility * math.sqrt(years[i])
        drift = (rate + float32(0.5) * volatility * volatility) * years[i]
        upper = (math.log(spot[i] / strike[i]) + drift) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        price = spot[i] * normal(upper) - discounted * normal(upper - spread)
        put[i] = price - spot[i] + discounted
        call[i] = price


@cuda.jit
def mandelbrot(counts, left, top, step, limit):
    j, i = cuda.grid(2)
    if i < counts.shape[0] and j < counts.shape[1]:
        real, imaginary = left + float32(j) * step, top + float32(i) * step
        x, y, count = float32(0), float32(0), 0
        while count < limit and x * x + y * y <= float32(4):
            x, y = x * x - y * y + real, float32(2) * x * y + imaginary
            count += 1
        counts[i, j] = count


@cuda.jit
def nbody(accelerations, positions, masses, softening):
    i = cuda.grid(1)
    if i < len(masses):
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        ax, ay, az = float32(0), float32(0), float32(0)
        for j in range(len(masses)):
            dx, dy, dz = positions[j, 0] - x, positions[j, 1] - y, positions[j, 2] - z
            inverse = libdevice.rsqrtf(dx * dx + dy * dy + dz * dz + softening)
            pull = masses[j] * inverse * inverse * inverse
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        accelerations[i, 0], accelerations[i, 1], accelerations[i, 2] = ax, ay, az


@cuda.jit
def spmv(y, starts, columns, values, x):
    row = cuda.grid(1)
    if row < len(y):
        total = float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@cuda.jit
def kmeans(labels, points, centres):
    i = cuda.grid(1)
    if i < len(points):
        nearest, least = 0, float32(math.inf)
        for centre in range(len(centres)):
            distance = float32(0)
            for k in range(points.shape[1]):
                offset = points[i, k] - centres[centre, k]
                distance += offset * offset
            if distance < least:
                nearest, least = centre, distance
        labels[i] = nearest


@cuda.jit
def softmax(out, scores):
    i, (rows, columns) = cuda.grid(1), scores.shape
    if i < rows:
        largest, total = float32(-math.inf), float32(0)
        for j in range(columns):
            largest = max(largest, scores[i, j])
        for j in range(columns):
            power = math.exp(scores[i, j] - largest)
            out[i, j] = power
            total += power
        for j in range(columns):
            out[i, j] /= total


@cuda.jit(device=True)
def smoothed(first, middle, last):
    return int32(first) + 2 * int32(middle) + int32(last)


@cuda.jit
def sobel(edges, image):
    j, i = cuda.grid(2)
    i, j = i + 1, j + 1
    if i < image.shape[0] - 1 and j < image.shape[1] - 1:
        left = smoothed(image[i - 1, j - 1], image[i, j - 1], image[i + 1, j - 1])
        right = smoothed(image[i - 1, j + 1], image[i, j + 1], image[i + 1, j + 1])
        above = smoothed(image[i - 1, j - 1], image[i - 1, j], image[i - 1, j + 1])
        below = smoothed(image[i + 1, j - 1], image[i + 1, j], image[i + 1, j + 1])
        across, down = right - left, below - above
        square = float32(int32(across * across + down * down))
        edges[i, j] = min(math.sqrt(square), float32(255))


@cuda.jit
def lattice_boltzmann(out, populations, omega):
    x, y = cuda.grid(2)
    _, height, width = populations.shape
    if y < height and x < width:
        pulled = cuda.local.array(9, float32)
        density, u, v = float32(0), float32(0), float32(0)
        for q in range(9):
            pulled[q] = populations[q, (y - STEPS_Y[q]) % height, (x - STEPS_X[q]) % width]
            density += pulled[q]
            u += float32(STEPS_X[q]) * pulled[q]
            v += float32(STEPS_Y[q]) * pulled[q]
        u, v = u / density, v / density
        for q in range(9):
            along = float32(STEPS_X[q]) * u + float32(STEPS_Y[q]) * v
            series = float32(1) + float32(3) * along + float32(4.5) * along * along
            series -= float32(1.5) * (u * u + v * v)
            out[q, y, x] = pulled[q] + omega * (_WEIGHTS[q] * density * series - pulled[q])


def contender(problem: Problem, device: ht.Device) -> Contender:
    launcher = globals()[problem.name][counts_and_group(problem)]
    arguments = problem.arguments(cuda.to_device)
    return Contender(
        "numba.cuda",
        lambda: launcher(*arguments),
        lambda: [each.copy_to_host() for each in arguments[: len(problem.outputs)]],
        wait=cuda.synchronize,
    )
