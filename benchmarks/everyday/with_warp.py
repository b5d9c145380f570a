"""The material point step and the path tracer in Warp, with its own vectors, matrices and SVD."""

import numpy as np

from benchmarks.timing import Contender, peer_module
from examples.material_points import WALL, Snow
from examples.path_tracer import MOST_BOUNCES, SCENE, Material

wp = peer_module("warp")
wp.config.log_level = wp.LOG_WARNING  # its banner would break the table
wp.set_module_options({"enable_backward": False})

Floats, Vectors, Matrices = (wp.array(dtype=each) for each in (float, wp.vec3, wp.mat33))
Grid = wp.array(dtype=wp.vec4, ndim=3)
FAR = 1e30
_SNOW = Snow()
SHEAR, LAME, HARDENING = _SNOW.shear, _SNOW.lame, _SNOW.hardening
LEAST, MOST = _SNOW.least_stretch, _SNOW.most_stretch

# Warp needs `float(0)` and `int(0)` to declare a variable that a loop changes.
# ruff: noqa: UP018, RUF046


@wp.func
def weights(inside: wp.vec3):
    low, middle, high = wp.vec3(1.5) - inside, inside - wp.vec3(1.0), inside - wp.vec3(0.5)
    return wp.matrix_from_rows(
        0.5 * wp.cw_mul(low, low),
        wp.vec3(0.75) - wp.cw_mul(middle, middle),
        0.5 * wp.cw_mul(high, high),
    )


@wp.func
def base_of(scaled: wp.vec3):
    return wp.vec3i(int(scaled[0] - 0.5), int(scaled[1] - 0.5), int(scaled[2] - 0.5))


@wp.kernel
def scatter(
    grid: Grid, x: Vectors, v: Vectors, c: Matrices, f: Matrices, packing: Floats, dt: float
):
    p = wp.tid()
    cells, eye = float(grid.shape[0]), wp.identity(3, float)
    u, sizes, w = wp.svd3((eye + dt * c[p]) * f[p])
    elastic = wp.min(wp.max(sizes, wp.vec3(LEAST)), wp.vec3(MOST))
    volume = elastic[0] * elastic[1] * elastic[2]
    packed = packing[p] * sizes[0] * sizes[1] * sizes[2] / volume
    strain = u * wp.diag(elastic) * wp.transpose(w)
    packing[p] = packed
    f[p] = strain
    hardness = wp.clamp(wp.exp(HARDENING * (1.0 - packed)), 0.1, 5.0)
    stress = 2.0 * SHEAR * (strain - u * wp.transpose(w)) * wp.transpose(strain)
    stress += LAME * volume * (volume - 1.0) * eye
    affine, velocity = c[p] / cells - 4.0 * dt * cells * hardness * stress, v[p]
    base = base_of(x[p] * cells)
    inside = x[p] * cells - wp.vec3(base)
    shares = weights(inside)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                moved = velocity + affine * (wp.vec3(float(i), float(j), float(k)) - inside)
                weight = shares[i, 0] * shares[j, 1] * shares[k, 2]
                value = weight * wp.vec4(moved[0], moved[1], moved[2], 1.0)
                wp.atomic_add(grid, base[0] + i, base[1] + j, base[2] + k, value)


@wp.kernel
def push(grid: Grid, dt: float):
    i, j, k = wp.tid()
    node, place = grid[i, j, k], wp.vec3i(i, j, k)
    if node[3] > 0.0:
        velocity = wp.vec3(node[0], node[1], node[2]) / node[3] - wp.vec3(0.0, 9.8 * dt, 0.0)
        for axis in range(3):
            if wp.where(
                velocity[axis] < 0.0, place[axis] < WALL, place[axis] >= grid.shape[0] - WALL
            ):
                velocity[axis] = 0.0
        grid[i, j, k] = wp.vec4(velocity[0], velocity[1], velocity[2], node[3])


@wp.kernel
def gather(grid: Grid, x: Vectors, v: Vectors, c: Matrices, dt: float):
    p = wp.tid()
    cells = float(grid.shape[0])
    base = base_of(x[p] * cells)
    inside = x[p] * cells - wp.vec3(base)
    shares, velocity, affine = weights(inside), wp.vec3(0.0), wp.mat33(0.0)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                node = grid[base[0] + i, base[1] + j, base[2] + k]
                share = (
                    shares[i, 0] * shares[j, 1] * shares[k, 2] * wp.vec3(node[0], node[1], node[2])
                )
                velocity += share
                affine += wp.outer(share, wp.vec3(float(i), float(j), float(k)) - inside)
    v[p] = velocity
    c[p] = 4.0 * cells * affine
    x[p] = x[p] + dt * velocity


def material_points(device: str, arrays: list[np.ndarray], cells: int, dt: float) -> Contender:
    kinds = (wp.vec3, wp.vec3, wp.mat33, wp.mat33, float)
    state = [
        wp.array(each, dtype=kind, device=device) for each, kind in zip(arrays, kinds, strict=True)
    ]
    grid = wp.zeros((cells,) * 3, wp.vec4, device)

    def run() -> None:
        grid.zero_()
        wp.launch(scatter, len(arrays[0]), [grid, *state, dt], device=device)
        wp.launch(push, grid.shape, [grid, dt], device=device)
        wp.launch(gather, len(arrays[0]), [grid, *state[:3], dt], device=device)

    return Contender("Warp", run, state[1].numpy, 1.2, wp.synchronize)


@wp.struct
class Sphere:
    centre: wp.vec3
    radius: float
    colour: wp.vec3
    material: int


Spheres, Image = wp.array(dtype=Sphere), wp.array(dtype=wp.vec3, ndim=2)


@wp.func
def advanced(state: wp.uint32):
    return state * wp.uint32(747796405) + wp.uint32(2891336453)


@wp.func
def uniform(state: wp.uint32):
    word = ((state >> ((state >> wp.uint32(28)) + wp.uint32(4))) ^ state) * wp.uint32(277803737)
    return float(((word >> wp.uint32(22)) ^ word) >> wp.uint32(8)) * 5.9604644775390625e-08


@wp.func
def distance_to(sphere: Sphere, origin: wp.vec3, direction: wp.vec3):
    offset = sphere.centre - origin
    middle = wp.dot(offset, direction)
    squared = middle * middle - wp.dot(offset, offset) + sphere.radius * sphere.radius
    if squared < 0.0:
        return FAR
    half = wp.sqrt(squared)
    distance = wp.where(middle - half > 1e-3, middle - half, middle + half)
    return wp.where(distance > 1e-3, distance, FAR)


@wp.kernel
def trace(image: Image, spheres: Spheres, samples: int):
    row, column = wp.tid()
    height, width = float(image.shape[0]), float(image.shape[1])
    state = wp.uint32(row * image.shape[1] + column) * wp.uint32(2654435761)
    total = wp.vec3(0.0)
    for _sample in range(samples):
        state = advanced(state)
        x = float(column) + uniform(state) - width / 2.0
        state = advanced(state)
        y = height / 2.0 - float(row) - uniform(state)
        origin, share = wp.vec3(0.0, 0.3, 2.0), wp.vec3(1.0)
        direction = wp.normalize(wp.vec3(x / height, y / height - 0.1, -1.0))
        for _bounce in range(MOST_BOUNCES):
            distance, nearest = float(FAR), int(0)
            for k in range(spheres.shape[0]):
                found = distance_to(spheres[k], origin, direction)
                if found < distance:
                    distance = found
                    nearest = k
            if distance == FAR:
                up = 0.5 + 0.5 * direction[1]
                total += wp.cw_mul(share, wp.vec3(1.0 - 0.5 * up, 1.0 - 0.3 * up, 1.0))
                break
            sphere = spheres[nearest]
            origin += direction * distance
            normal = (origin - sphere.centre) / sphere.radius
            cosine = wp.dot(direction, normal)
            turned = direction - normal * (2.0 * cosine)
            if sphere.material == 0:
                state = advanced(state)
                z = 2.0 * uniform(state) - 1.0
                state = advanced(state)
                angle, radius = wp.tau * uniform(state), wp.sqrt(1.0 - z * z)
                turned = normal + wp.vec3(radius * wp.cos(angle), radius * wp.sin(angle), z) * 0.999
            elif sphere.material == 2:
                ratio = wp.where(cosine < 0.0, 1.0 / 1.5, 1.5)
                squared = 1.0 - ratio * ratio * (1.0 - cosine * cosine)
                if squared >= 0.0:
                    state = advanced(state)
                    edge = 1.0 - wp.abs(cosine)
                    if uniform(state) >= 0.04 + 0.96 * edge * edge * edge * edge * edge:
                        along = wp.sign(cosine) * wp.sqrt(squared) - ratio * cosine
                        turned = direction * ratio + normal * along
            direction = wp.normalize(turned)
            share = wp.cw_mul(share, sphere.colour)
    image[row, column] = total / float(samples)


def path_tracer(device: str, shape: tuple[int, int], samples: int) -> Contender:
    def converted(given) -> Sphere:
        sphere = Sphere()
        sphere.centre, sphere.colour = (
            wp.vec3(e.x, e.y, e.z) for e in (given.centre, given.colour)
        )
        sphere.radius, sphere.material = float(given.radius), list(Material).index(given.material)
        return sphere

    spheres = wp.array(list(map(converted, SCENE)), dtype=Sphere, device=device)
    image = wp.zeros(shape, wp.vec3, device)

    def run() -> None:
        wp.launch(trace, shape, [image, spheres, samples], device=device)

    return Contender("Warp", run, image.numpy, 1.2, wp.synchronize)
