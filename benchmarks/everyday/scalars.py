"""NumPy's spelling of some jobs, each beside the same work written in scalars."""

import math
from typing import NamedTuple

import numpy as np

import hetero as ht


def product(out, a, b):
    i = ht.global_id()
    out[i] = a[i] @ b[i].T + np.eye(3, dtype=np.float32)


def product_in_scalars(out, a, b):
    i = ht.global_id()
    for j in (0, 1, 2):
        for k in (0, 1, 2):
            total = a[i, j, 0] * b[i, k, 0] + a[i, j, 1] * b[i, k, 1] + a[i, j, 2] * b[i, k, 2]
            out[i, j, k] = total + (j == k)


def determinant(out, a):
    out[ht.global_id()] = np.linalg.det(a[ht.global_id()])


def determinant_in_scalars(out, a):
    i = ht.global_id()
    out[i] = (
        a[i, 0, 0] * (a[i, 1, 1] * a[i, 2, 2] - a[i, 1, 2] * a[i, 2, 1])
        + a[i, 0, 1] * (a[i, 1, 2] * a[i, 2, 0] - a[i, 1, 0] * a[i, 2, 2])
        + a[i, 0, 2] * (a[i, 1, 0] * a[i, 2, 1] - a[i, 1, 1] * a[i, 2, 0])
    )


def normal(out, a, b):
    i = ht.global_id()
    across = np.cross(a[i], b[i])
    out[i] = across / np.linalg.norm(across)


def normal_in_scalars(out, a, b):
    i = ht.global_id()
    (ax, ay, az), (bx, by, bz) = a[i], b[i]
    x, y, z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    length = math.sqrt(x * x + y * y + z * z)
    out[i] = x / length, y / length, z / length


class Point(NamedTuple):
    x: float
    y: float
    z: float

    def cross(self, other):
        (ax, ay, az), (bx, by, bz) = self, other
        return Point(ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)

    def __truediv__(self, divisor):
        return Point(*[each / divisor for each in self])

    def __abs__(self):
        return math.sqrt(sum(each * each for each in self))


def normal_of_objects(out, a, b):
    i = ht.global_id()
    across = Point(*a[i]).cross(Point(*b[i]))
    out[i] = across / abs(across)


def projection(out, stack):
    y, x = ht.global_id()
    out[y, x] = stack[:, y, x].max()


def projection_in_scalars(out, stack):
    y, x = ht.global_id()
    best = stack[0, y, x]
    for z in range(len(stack)):
        best = np.maximum(best, stack[z, y, x])
    out[y, x] = best


def standardise(out, a):
    row = a[ht.global_id()]
    out[ht.global_id()] = (row - row.mean()) / row.std()


def standardise_in_scalars(out, a):
    i, n = ht.global_id(), a.shape[1]
    total = squares = 0.0
    for k in range(n):
        total += a[i, k]
    for k in range(n):
        squares += (a[i, k] - total / n) ** 2
    for k in range(n):
        out[i, k] = (a[i, k] - total / n) / math.sqrt(squares / n)


def generator(out, a):
    out[ht.global_id()] = sum(x * x for x in a[ht.global_id()] if x > 0.5)


def generator_in_scalars(out, a):
    i, total = ht.global_id(), 0.0
    for k in range(a.shape[1]):
        if a[i, k] > 0.5:
            total += a[i, k] * a[i, k]
    out[i] = total


def row_times_matrix(out, a, b):
    out[ht.global_id()] = a[ht.global_id()] @ b


def row_times_matrix_in_scalars(out, a, b):
    i = ht.global_id()
    for j in range(b.shape[1]):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = total


def window(out, a):
    y, x = ht.global_id()
    out[y, x] = a[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].mean()


def window_in_scalars(out, a):
    y, x = ht.global_id()
    total, count = 0.0, 0
    for j in (y - 1, y, y + 1):
        for k in (x - 1, x, x + 1):
            if 0 <= j < a.shape[0] and 0 <= k < a.shape[1]:
                total += a[j, k]
                count += 1
    out[y, x] = total / count


def filtered(out, a, weights):
    y, x = ht.global_id()
    out[y, x] = (a[y : y + 5, x : x + 5] * weights).sum()


def filtered_in_scalars(out, a, weights):
    y, x = ht.global_id()
    total = 0.0
    for j in (0, 1, 2, 3, 4):
        for k in (0, 1, 2, 3, 4):
            total += a[y + j, x + k] * weights[j, k]
    out[y, x] = total


def pairs(n: int) -> list[tuple]:
    """Each has a name, both kernels, the launch's rank, and the shapes of the result and inputs."""
    matrices, points, square = (n * n // 8, 3, 3), (n * n // 2, 3), (n, n)
    return [
        ("3 x 3 products", product, product_in_scalars, 1, [matrices] * 3),
        ("determinants", determinant, determinant_in_scalars, 1, [matrices[:1], matrices]),
        ("cross and norm", normal, normal_in_scalars, 1, [points] * 3),
        ("named tuples", normal_of_objects, normal_in_scalars, 1, [points] * 3),
        ("max of 24 planes", projection, projection_in_scalars, 2, [square, (24, *square)]),
        ("rows' mean and std", standardise, standardise_in_scalars, 1, [square] * 2),
        ("a generator", generator, generator_in_scalars, 1, [(n,), square]),
        ("row @ matrix", row_times_matrix, row_times_matrix_in_scalars, 1, [square] * 3),
        ("a clamped window", window, window_in_scalars, 2, [square] * 2),
        (
            "window times weights",
            filtered,
            filtered_in_scalars,
            2,
            [square, (n + 4, n + 4), (5, 5)],
        ),
    ]
