"""The programs whose gradients are timed, written as they would be without any."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import hetero as ht
from benchmarks.timing import uniform
from examples import material_points


class Differentiated(NamedTuple):
    name: str
    inputs: list[np.ndarray]
    run: Callable[..., ht.Array]  # takes the inputs as device arrays, and leaves them unchanged


@ht.kernel
def diffuse(out, u, k):
    i, j = ht.global_id()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + k[i, j] * (around - 4 * u[i, j])


def diffused(start: ht.Array, k: ht.Array, steps: int) -> ht.Array:
    u, v = start.copy(), start.copy()
    for _ in range(steps):
        diffuse[u.shape](v, u, k)
        u, v = v, u
    return u


def diffusion(side: int, steps: int) -> Differentiated:
    fields = [uniform((side, side)), 0.05 + uniform((side, side), seed=1) / 8]
    return Differentiated("diffusion", fields, lambda u, k: diffused(u, k, steps))


@ht.kernel
def attract(acceleration, position, mass):
    i = ht.global_id()
    total = np.zeros(3, np.float32)
    for j in range(len(mass)):
        d = position[j, :3] - position[i, :3]
        inverse = 1 / math.sqrt(d @ d + 0.01)
        total += mass[j] * inverse**3 * d
    acceleration[i] = total


def n_body(count: int) -> Differentiated:
    def run(position, mass):
        attract[count](acceleration := ht.empty((count, 3), np.float32), position, mass)
        return acceleration

    return Differentiated("N-body", [uniform((count, 3)), uniform(count, seed=1)], run)


@ht.kernel
def resample(out, image, flow):
    i, j = ht.global_id()
    y = min(max(i + flow[0, i, j], 0), image.shape[0] - 1.001)
    x = min(max(j + flow[1, i, j], 0), image.shape[1] - 1.001)
    row, column = int(y), int(x)
    down, right = y - row, x - column
    top = image[row, column] * (1 - right) + image[row, column + 1] * right
    bottom = image[row + 1, column] * (1 - right) + image[row + 1, column + 1] * right
    out[i, j] = top * (1 - down) + bottom * down


def bilinear_warp(side: int) -> Differentiated:
    def run(image, flow):
        resample[side, side](out := ht.empty((side, side), np.float32), image, flow)
        return out

    wave = np.sin(np.arange(side, dtype=np.float32) / 40)
    image = np.outer(wave, wave[::-1]) + uniform((side, side)) / 100
    flow = 3 * np.stack([np.add.outer(wave, wave), np.subtract.outer(wave, wave)]) + 0.3
    return Differentiated("bilinear warp", [image, flow], run)


@ht.kernel
def normalise(out, x, weight, bias):
    i = ht.global_id()
    mean = x[i].mean()
    scale = 1 / math.sqrt(((x[i] - mean) ** 2).mean() + 1e-5)
    for j in range(x.shape[1]):
        out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


def layer_norm(rows: int, width: int = 4096) -> Differentiated:
    def run(x, weight, bias):
        normalise[rows](out := ht.empty(x.shape, np.float32), x, weight, bias)
        return out

    inputs = [uniform((rows, width)), uniform(width, seed=1), uniform(width, seed=2)]
    return Differentiated("layer norm", inputs, run)


def material_point_step(count: int, cells: int) -> Differentiated:
    def run(*state):
        particles = material_points.Particles(*(each.copy() for each in state))
        grid = ht.empty((cells, cells, cells, 4), np.float32)
        material_points.step(particles, grid, material_points.Snow(), 1e-4)
        return particles.velocity

    *others, strain, packing = material_points.snowball(count)
    strain += (uniform(strain.shape) - 0.5) / 200  # as in the middle of a simulation
    return Differentiated("material point step", [*others, strain, packing], run)


def programs(is_gpu: bool) -> list[Differentiated]:
    return [
        diffusion(2048, 20),
        n_body(32_768 if is_gpu else 4096),
        bilinear_warp(4096 if is_gpu else 2048),
        layer_norm(16_384 if is_gpu else 4096),
        material_point_step(*((1_000_000, 128) if is_gpu else (50_000, 48))),
    ]
