"""Stencil programs as users spell them. Each has arrays, and the launches of one round."""

from typing import Any, NamedTuple

import numpy as np

import hetero as ht


class Simulation(NamedTuple):
    rank: int
    dtypes: str
    launches: Any  # takes `launch(function, shape, *arguments)`, the grid's shape, and the arrays
    extra_axes: tuple = ()


def heat(out, a, rate):
    i, j = ht.global_id()
    n, m = a.shape
    around = a[max(i - 1, 0), j] + a[min(i + 1, n - 1), j] + a[i, max(j - 1, 0)]
    out[i, j] = a[i, j] + rate * (around + a[i, min(j + 1, m - 1)] - 4 * a[i, j])


def guarded(out, a):
    i, j = ht.global_id()
    if 0 < i < a.shape[0] - 1 and 0 < j < a.shape[1] - 1:
        out[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def copied_edges(out, a):
    i, j = ht.global_id()
    n, m = ht.global_size()
    if i == 0 or j == 0 or i == n - 1 or j == m - 1:
        out[i, j] = a[i, j]
        return
    out[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def shifted(out, a):
    i, j = ht.global_id()
    out[i + 1, j + 1] = 0.25 * (a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2])


def of_views(out, up, down, left, right):
    i, j = ht.global_id()
    out[i, j] = 0.25 * (up[i, j] + down[i, j] + left[i, j] + right[i, j])


def life(out, a):
    i, j = ht.global_id()
    n, m = a.shape
    count = 0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            if di != 0 or dj != 0:
                count += int(a[(i + di) % n, (j + dj + m) % m])
    out[i, j] = 1 if count == 3 or (count == 2 and a[i, j] == 1) else 0


def wave(new, now, old, speed):
    i, j = ht.global_id()
    if 1 <= i < now.shape[0] - 1 and 1 <= j < now.shape[1] - 1:
        curve = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
        new[i, j] = 2 * now[i, j] - old[i, j] + 0.2 * speed[i, j] * curve


def leapfrog(old, now):
    i, j = ht.global_id()
    n, m = now.shape
    curve = now[i - 1, j] + now[(i + 1) % n, j] + now[i, j - 1] + now[i, (j + 1) % m]
    old[i, j] = 2 * now[i, j] - old[i, j] + 0.1 * (curve - 4 * now[i, j])


def laplacian(a, i, j):
    n, m = a.shape
    return (
        a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % m] + a[i, (j + 1) % m] - 4 * a[i, j]
    )


def gray_scott(new_u, new_v, u, v, feed, kill):
    i, j = ht.global_id()
    reaction = u[i, j] * v[i, j] * v[i, j]
    new_u[i, j] = u[i, j] + 0.16 * laplacian(u, i, j) - reaction + feed * (1 - u[i, j])
    new_v[i, j] = v[i, j] + 0.08 * laplacian(v, i, j) + reaction - (feed + kill) * v[i, j]


def electric(ex, ey, hz):
    i, j = ht.global_id()
    if i > 0:
        ey[i, j] -= 0.5 * (hz[i, j] - hz[i - 1, j])
    if j > 0:
        ex[i, j] -= 0.5 * (hz[i, j] - hz[i, j - 1])


def magnetic(hz, ex, ey):
    i, j = ht.global_id()
    hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


def red_black(a, source, colour):
    i, j = ht.global_id()
    if (i + j) % 2 == colour:
        around = a[i, j + 1] + a[i + 2, j + 1] + a[i + 1, j] + a[i + 1, j + 2]
        a[i + 1, j + 1] = 0.25 * (around - source[i + 1, j + 1])


def mirrored(out, a, weights):
    i = ht.global_id()
    radius, total = len(weights) // 2, np.float32(0)
    for k in range(-radius, radius + 1):
        place = abs(i + k)
        if place >= len(a):
            place = 2 * len(a) - 2 - place
        total += 0.2 * weights[k + radius] * a[min(max(place, 0), len(a) - 1)]
    out[i] = total


def line(out, a):
    i = ht.global_id()
    out[i + 1] = 0.33333 * (a[i] + a[i + 1] + a[i + 2])


def upwind(out, a, wind):
    i, j = ht.global_id()
    side = -1 if wind[i, j] > 0.5 else 1
    out[i + 1, j] = 0.5 * (a[i + 1, j] + a[i + 1 + side, j])


def two_species(out, a):
    i, j = ht.global_id()
    for c in range(2):
        out[i, j, c] = 0.3 * (a[max(i - 1, 0), j, c] + a[i, max(j - 1, 0), 1 - c] + a[i, j, c])


def fourth_order(out, a):
    i, j = ht.global_id()
    if 2 <= i < a.shape[0] - 2 and 2 <= j < a.shape[1] - 2:
        near = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]
        far = a[i - 2, j] + a[i + 2, j] + a[i, j - 2] + a[i, j + 2]
        out[i, j] = a[i, j] + 0.01 * (16 * near - far - 60 * a[i, j])


def clipped(out, a):
    x, y = ht.global_id()
    total, count = np.float32(0), 0
    for row in range(max(y - 1, 0), min(y + 2, a.shape[0])):
        for column in range(x + 1, x - 2, -1):
            if column < 0 or column >= a.shape[1]:
                continue
            total += a[row, column]
            count += 1
    out[y, x] = total / count


def columns_first(launch, shape, a, b):
    to_and_fro(clipped)(launch, shape[::-1], a, b)


def cube(out, a):
    i, j, k = ht.global_id()
    n, m, p = a.shape
    if 0 < i < n - 1 and 0 < j < m - 1 and 0 < k < p - 1:
        flat = a[i, j - 1, k] + a[i, j + 1, k] + a[i, j, k - 1] + a[i, j, k + 1]
        out[i, j, k] = 0.4 * a[i, j, k] + 0.1 * (flat + a[i - 1, j, k] + a[i + 1, j, k])


def to_and_fro(function, *scalars, less=0):
    def launches(launch, shape, a, b, *others):
        for out, given in ((b, a), (a, b)):
            inner = tuple(map(int, np.subtract(shape, less)))
            launch(function, inner, out, given, *others, *scalars)

    return launches


def views(launch, shape, a, b):
    for out, x in ((b, a), (a, b)):
        around = x[:-2, 1:-1], x[2:, 1:-1], x[1:-1, :-2], x[1:-1, 2:]
        launch(of_views, around[0].shape, out[1:-1, 1:-1], *around)


def rotating(launch, shape, a, b, c, speed):
    for fields in ((c, b, a), (a, c, b), (b, a, c)):
        launch(wave, shape, *fields, speed)


def reacting(launch, shape, u, v, next_u, next_v):
    launch(gray_scott, shape, next_u, next_v, u, v, 0.035, 0.06)
    launch(gray_scott, shape, u, v, next_u, next_v, 0.035, 0.06)


def fdtd(launch, shape, ex, ey, hz):
    launch(electric, shape, ex, ey, hz)
    launch(magnetic, (shape[0] - 1, shape[1] - 1), hz, ex, ey)


def gauss_seidel(launch, shape, a, source):
    for colour in (0, 1):
        launch(red_black, (shape[0] - 2, shape[1] - 2), a, source, colour)


def copied_back(launch, shape, a, b):
    launch(guarded, shape, b, a)
    a[...] = b


def interior_copied_back(launch, shape, a, b):
    launch(guarded, shape, b, a)
    a[1:-1, 1:-1] = b[1:-1, 1:-1]


def filtered(launch, shape, a, b, weights):
    to_and_fro(mirrored)(launch, shape, a, b, weights[:5])


def insulate(a):
    k = ht.global_id()
    if k < a.shape[1]:
        a[0, k] = a[1, k]
        a[-1, k] = a[a.shape[0] - 2, k]


def add_source(a, strength):
    a[a.shape[0] // 2, a.shape[1] // 3] += strength[()]


def with_boundary_kernel(launch, shape, a, b, table):
    for out, given in ((b, a), (a, b)):
        launch(guarded, shape, out, given)
        launch(insulate, shape[1] + 9, out)
        launch(add_source, (), out, table[0, 0, ...])


def with_slices(launch, shape, a, b):
    for out, given in ((b, a), (a, b)):
        launch(shifted, (shape[0] - 2, shape[1] - 2), out, given)
        out[:, 0] = out[:, -2]
        out[:, -1] = out[:, 1]
        out[0] = 1
        out[-1] = out[-2]


SIMULATIONS = {
    "clamped": Simulation(2, "ff", to_and_fro(heat, 0.1)),
    "guarded": Simulation(2, "ff", to_and_fro(guarded)),
    "copied edges": Simulation(2, "dd", to_and_fro(copied_edges)),
    "shifted": Simulation(2, "ff", to_and_fro(shifted, less=2)),
    "views": Simulation(2, "ff", views),
    "life": Simulation(2, "BB", to_and_fro(life)),
    "wave": Simulation(2, "ffff", rotating),
    "leapfrog": Simulation(2, "ff", to_and_fro(leapfrog)),
    "Gray-Scott": Simulation(2, "ffff", reacting),
    "FDTD": Simulation(2, "fff", fdtd),
    "red-black": Simulation(2, "ff", gauss_seidel),
    "copied back": Simulation(2, "ff", copied_back),
    "interior copied back": Simulation(2, "ff", interior_copied_back),
    "boundary kernel": Simulation(2, "fff", with_boundary_kernel),
    "boundary slices": Simulation(2, "ff", with_slices),
    "mirrored": Simulation(1, "fff", filtered),
    "line": Simulation(1, "ff", to_and_fro(line, less=2)),
    "upwind": Simulation(2, "fff", to_and_fro(upwind, less=(2, 0))),
    "components": Simulation(2, "ff", to_and_fro(two_species), (2,)),
    "complex": Simulation(2, "FF", to_and_fro(guarded)),
    "clipped loops": Simulation(2, "ff", columns_first),
    "radius 2": Simulation(2, "ff", to_and_fro(fourth_order)),
    "cube": Simulation(3, "ff", to_and_fro(cube)),
}


def arrays_of(simulation, shape, seed=0):
    random, shape = np.random.default_rng(seed), shape + simulation.extra_axes
    values = (random.random(shape, np.float32) for _ in simulation.dtypes)
    return [
        (each < 0.4 if char == "B" else each * (1 + 1j) if char == "F" else each / 2 + 0.25).astype(
            char
        )
        for each, char in zip(values, simulation.dtypes)
    ]
