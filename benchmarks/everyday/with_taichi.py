"""The material point step and the path tracer in Taichi, with its own fields, matrices and SVD."""

import contextlib
import io
import math
import os
from functools import cache

import numpy as np

from benchmarks.timing import Contender, peer_module
from examples.material_points import WALL, Snow
from examples.path_tracer import MOST_BOUNCES, SCENE, Material

os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "0")  # its banners would break the table
ti = peer_module("taichi")
Field, Vec = ti.template(), ti.math.vec3
SNOW = Snow()


@cache
def _start(device: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        ti.init(ti.cpu if device == "cpu" else ti.cuda, enable_fallback=False)


@ti.func
def weights(inside):
    return [0.5 * (1.5 - inside) ** 2, 0.75 - (inside - 1) ** 2, 0.5 * (inside - 0.5) ** 2]


@ti.kernel
def step(grid: Field, x: Field, v: Field, c: Field, f: Field, packing: Field, dt: float):
    cells = ti.static(grid.shape[0])
    for node in ti.grouped(grid):
        grid[node] = 0
    for p in x:
        eye = ti.Matrix.identity(float, 3)
        u, sizes, w = ti.svd((eye + dt * c[p]) @ f[p])
        volume = 1.0
        for axis in ti.static(range(3)):
            elastic = ti.min(ti.max(sizes[axis, axis], SNOW.least_stretch), SNOW.most_stretch)
            packing[p] *= sizes[axis, axis] / elastic
            sizes[axis, axis] = elastic
            volume *= elastic
        strain = u @ sizes @ w.transpose()
        f[p] = strain
        hardness = ti.min(ti.max(ti.exp(SNOW.hardening * (1 - packing[p])), 0.1), 5)
        stress = 2 * SNOW.shear * (strain - u @ w.transpose()) @ strain.transpose()
        stress += SNOW.lame * volume * (volume - 1) * eye
        affine, velocity = c[p] / cells - 4 * dt * cells * hardness * stress, v[p]
        base = int(x[p] * cells - 0.5)
        inside = x[p] * cells - base
        shares = weights(inside)
        for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
            moved = velocity + affine @ (Vec(i, j, k) - inside)
            weight = shares[i][0] * shares[j][1] * shares[k][2]
            grid[base + ti.Vector([i, j, k])] += weight * ti.math.vec4(moved, 1)
    for node in ti.grouped(grid):
        if grid[node][3] > 0:
            velocity = grid[node].xyz / grid[node][3] - Vec(0, 9.8 * dt, 0)
            is_blocked = ti.select(velocity < 0, node < WALL, node >= cells - WALL)
            grid[node].xyz = ti.select(is_blocked, 0, velocity)
    for p in x:
        base = int(x[p] * cells - 0.5)
        inside = x[p] * cells - base
        shares, velocity, affine = weights(inside), Vec(0), ti.Matrix.zero(float, 3, 3)
        for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
            weight = shares[i][0] * shares[j][1] * shares[k][2]
            share = weight * grid[base + ti.Vector([i, j, k])].xyz
            velocity += share
            affine += share.outer_product(Vec(i, j, k) - inside)
        v[p], c[p] = velocity, 4 * cells * affine
        x[p] += dt * velocity


def material_points(device: str, arrays: list[np.ndarray], cells: int, dt: float) -> Contender:
    _start(device)
    kinds = (Vec, Vec, ti.math.mat3, ti.math.mat3, float)
    state = [ti.field(kind, len(arrays[0])) for kind in kinds]
    for field, array in zip(state, arrays, strict=True):
        field.from_numpy(array)
    grid = ti.field(ti.math.vec4, (cells,) * 3)
    return Contender("Taichi", lambda: step(grid, *state, dt), state[1].to_numpy, 1.2, ti.sync)


Sphere = ti.types.struct(centre=Vec, radius=float, colour=Vec, material=int)


@ti.func
def uniform(state: Field):
    state = state * ti.u32(747796405) + ti.u32(2891336453)
    word = ((state >> ((state >> 28) + 4)) ^ state) * ti.u32(277803737)
    return float(((word >> 22) ^ word) >> 8) * 2.0**-24


@ti.func
def distance_to(sphere, origin, direction):
    offset = sphere.centre - origin
    middle = offset.dot(direction)
    squared, distance = middle * middle - offset.dot(offset) + sphere.radius**2, 1e30
    if squared >= 0:
        half = ti.sqrt(squared)
        found = middle - half if middle - half > 1e-3 else middle + half
        distance = found if found > 1e-3 else 1e30
    return distance


@ti.kernel
def trace(image: Field, spheres: Field, samples: int):
    height, width = ti.static(image.shape)
    for row, column in image:
        state, total = ti.u32(row * width + column) * ti.u32(2654435761), Vec(0)
        for _sample in range(samples):
            x = column + uniform(state) - width / 2
            y = height / 2 - row - uniform(state)
            origin, share = Vec(0, 0.3, 2), Vec(1)
            direction = Vec(x / height, y / height - 0.1, -1).normalized()
            for _bounce in range(MOST_BOUNCES):
                distance, nearest = 1e30, 0
                for k in ti.static(range(spheres.shape[0])):
                    found = distance_to(spheres[k], origin, direction)
                    if found < distance:
                        distance, nearest = found, k
                if distance == 1e30:
                    up = 0.5 + 0.5 * direction.y
                    total += share * Vec(1 - 0.5 * up, 1 - 0.3 * up, 1)
                    break
                sphere = spheres[nearest]
                origin += direction * distance
                normal = (origin - sphere.centre) / sphere.radius
                cosine = direction.dot(normal)
                turned = direction - normal * (2 * cosine)
                if sphere.material == 0:
                    z = 2 * uniform(state) - 1
                    angle, radius = math.tau * uniform(state), ti.sqrt(1 - z * z)
                    turned = normal + Vec(radius * ti.cos(angle), radius * ti.sin(angle), z) * 0.999
                elif sphere.material == 2:
                    ratio = 1 / 1.5 if cosine < 0 else 1.5
                    squared = 1 - ratio * ratio * (1 - cosine * cosine)
                    if squared >= 0 and uniform(state) >= 0.04 + 0.96 * (1 - abs(cosine)) ** 5:
                        along = ti.math.sign(cosine) * ti.sqrt(squared) - ratio * cosine
                        turned = direction * ratio + normal * along
                direction = turned.normalized()
                share *= sphere.colour
        image[row, column] = total / samples


def path_tracer(device: str, shape: tuple[int, int], samples: int) -> Contender:
    _start(device)
    spheres, image = Sphere.field(shape=len(SCENE)), ti.field(Vec, shape)
    for place, given in enumerate(SCENE):
        centre, colour = (Vec(each.x, each.y, each.z) for each in (given.centre, given.colour))
        spheres[place] = Sphere(centre, given.radius, colour, list(Material).index(given.material))
    return Contender("Taichi", lambda: trace(image, spheres, samples), image.to_numpy, 1.2, ti.sync)
