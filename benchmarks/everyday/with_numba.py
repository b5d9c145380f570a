"""The path tracer in numba, with named tuples, since it takes no dataclasses."""

import math
from typing import NamedTuple

import numba
import numpy as np

from examples.path_tracer import MOST_BOUNCES, SCENE, Material


class Vec(NamedTuple):
    x: float
    y: float
    z: float


@numba.njit
def plus(a, b, scale):
    return Vec(a.x + b.x * scale, a.y + b.y * scale, a.z + b.z * scale)


@numba.njit
def times(a, b):
    return Vec(a.x * b.x, a.y * b.y, a.z * b.z)


@numba.njit
def dot(a, b):
    return a.x * b.x + a.y * b.y + a.z * b.z


@numba.njit
def unit(a):
    return plus(Vec(0.0, 0.0, 0.0), a, 1 / math.sqrt(dot(a, a)))


@numba.njit
def at(row, first):
    return Vec(row[first], row[first + 1], row[first + 2])


@numba.njit
def uniform(state):
    state = (state * 747796405 + 2891336453) & 0xFFFFFFFF
    word = (((state >> ((state >> 28) + 4)) ^ state) * 277803737) & 0xFFFFFFFF
    return state, (((word >> 22) ^ word) >> 8) * 2.0**-24


@numba.njit
def distance_to(sphere, origin, direction):
    offset = plus(at(sphere, 0), origin, -1.0)
    middle = dot(offset, direction)
    squared = middle * middle - dot(offset, offset) + sphere[3] * sphere[3]
    if squared < 0:
        return math.inf
    half = math.sqrt(squared)
    distance = middle - half if middle - half > 1e-3 else middle + half
    return distance if distance > 1e-3 else math.inf


@numba.njit
def bounced(sphere, origin, direction, state):
    normal = unit(plus(origin, at(sphere, 0), -1.0))
    cosine = dot(direction, normal)
    turned = plus(direction, normal, -2 * cosine)
    if sphere[7] == 0:
        state, first = uniform(state)
        state, second = uniform(state)
        z, angle = 2 * first - 1, math.tau * second
        radius = math.sqrt(1 - z * z)
        turned = plus(normal, Vec(radius * math.cos(angle), radius * math.sin(angle), z), 0.999)
    elif sphere[7] == 2:
        ratio = 1 / 1.5 if cosine < 0 else 1.5
        squared = 1 - ratio * ratio * (1 - cosine * cosine)
        if squared >= 0:
            state, chance = uniform(state)
            if chance >= 0.04 + 0.96 * (1 - abs(cosine)) ** 5:
                along = math.copysign(math.sqrt(squared), cosine) - ratio * cosine
                turned = plus(direction, normal, along / ratio)
    return unit(turned), state


@numba.njit
def light_along(origin, direction, spheres, state):
    share = Vec(1.0, 1.0, 1.0)
    for _ in range(MOST_BOUNCES):
        distance, nearest = math.inf, 0
        for k in range(len(spheres)):
            found = distance_to(spheres[k], origin, direction)
            if found < distance:
                distance, nearest = found, k
        if distance == math.inf:
            up = 0.5 + 0.5 * direction.y
            return times(share, Vec(1 - 0.5 * up, 1 - 0.3 * up, 1.0)), state
        origin = plus(origin, direction, distance)
        direction, state = bounced(spheres[nearest], origin, direction, state)
        share = times(share, at(spheres[nearest], 4))
    return Vec(0.0, 0.0, 0.0), state


@numba.njit(parallel=True)
def trace(image, spheres, samples):
    height, width, _ = image.shape
    for row in numba.prange(height):
        for column in range(width):
            state = (np.int64(row) * width + column) * 2654435761 & 0xFFFFFFFF
            total = Vec(0.0, 0.0, 0.0)
            for _sample in range(samples):
                state, right = uniform(state)
                state, down = uniform(state)
                x, y = column + right - width / 2, height / 2 - row - down
                direction = unit(Vec(x / height, y / height - 0.1, -1.0))
                light, state = light_along(Vec(0.0, 0.3, 2.0), direction, spheres, state)
                total = plus(total, light, 1 / samples)
            image[row, column, 0], image[row, column, 1], image[row, column, 2] = total


def render(shape: tuple[int, int], samples: int) -> np.ndarray:
    rows = [
        (
            *vars(e.centre).values(),
            e.radius,
            *vars(e.colour).values(),
            list(Material).index(e.material),
        )
        for e in SCENE
    ]
    trace(image := np.empty((*shape, 3), np.float32), np.array(rows, float), samples)
    return image
