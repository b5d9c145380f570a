"""Arithmetic and choices on single elements."""

import math

import numpy as np

import hetero as ht
from benchmarks.spellings.jobs import Job

clipped = Job("clipped", lambda a: np.clip(a, 0.25, 0.75))


@clipped
def min_and_max(out, a):
    k = ht.global_id()
    out[k] = min(max(a[k], 0.25), 0.75)


@clipped
def np_clip(out, a):
    k = ht.global_id()
    out[k] = np.clip(a[k], 0.25, 0.75)


@clipped
def a_store_in_each_arm(out, a):
    k = ht.global_id()
    if a[k] < 0.25:
        out[k] = 0.25
    elif a[k] > 0.75:
        out[k] = 0.75
    else:
        out[k] = a[k]


@clipped
def stores_and_returns(out, a):
    k = ht.global_id()
    out[k] = a[k]
    if out[k] < 0.25:
        out[k] = 0.25
        return
    if out[k] > 0.75:
        out[k] = 0.75


chosen = Job("chosen", lambda a, b, mask: np.where(mask, a, b))


@chosen
def conditional(out, a, b, mask):
    k = ht.global_id()
    out[k] = a[k] if mask[k] else b[k]


@chosen
def branches(out, a, b, mask):
    k = ht.global_id()
    if mask[k]:
        out[k] = a[k]
    else:
        out[k] = b[k]


@chosen
def arithmetic(out, a, b, mask):
    k = ht.global_id()
    out[k] = mask[k] * a[k] + (not mask[k]) * b[k]


length = Job("length", lambda a, b: np.hypot(a, b))  # noqa: PLW0108


@length
def products(out, a, b):
    k = ht.global_id()
    out[k] = math.sqrt(a[k] * a[k] + b[k] * b[k])


@length
def powers(out, a, b):
    k = ht.global_id()
    out[k] = (a[k] ** 2 + b[k] ** 2) ** 0.5


@length
def float_exponents(out, a, b):
    k = ht.global_id()
    out[k] = np.sqrt(a[k] ** 2.0 + math.pow(b[k], 2))


@length
def np_power(out, a, b):
    k = ht.global_id()
    out[k] = np.power(np.square(a[k]) + np.power(b[k], 2), 0.5)


@length
def hypot(out, a, b):
    k = ht.global_id()
    out[k] = math.hypot(a[k], b[k])


@length
def complex_number(out, a, b):
    k = ht.global_id()
    out[k] = abs(a[k] + 1j * b[k])


cube = Job("power 3/2", lambda a: a**1.5)


@cube
def with_root(out, a):
    k = ht.global_id()
    out[k] = a[k] * math.sqrt(a[k])


@cube
def root_of_cube(out, a):
    k = ht.global_id()
    out[k] = math.sqrt(a[k] ** 3)


@cube
def float_exponent(out, a):
    k = ht.global_id()
    out[k] = a[k] ** 1.5


bell = Job("bell curve", lambda a: np.exp(-0.5 * a * a))


@bell
def math_exp(out, a):
    k = ht.global_id()
    out[k] = math.exp(-0.5 * a[k] * a[k])


@bell
def np_exp(out, a, half):
    k = ht.global_id()
    out[k] = np.exp(-half * a[k] ** 2)


@bell
def power_of_e(out, a):
    k = ht.global_id()
    out[k] = math.e ** (-(a[k] ** 2) / 2)


@bell
def exponent_argument(out, a, radius):
    k = ht.global_id()
    out[k] = math.exp(-(a[k] ** radius) / 2)


fraction = Job("fraction", lambda a: a * 8 % 1)


@fraction
def np_floor(out, a):
    k = ht.global_id()
    out[k] = a[k] * 8 - np.floor(a[k] * 8)


@fraction
def math_floor(out, a):
    k = ht.global_id()
    out[k] = a[k] * 8 - math.floor(a[k] * 8)


@fraction
def to_int(out, a):
    k = ht.global_id()
    out[k] = a[k] * 8 - int(a[k] * 8)


@fraction
def modulo(out, a):
    k = ht.global_id()
    out[k] = a[k] * 8 % 1.0


@fraction
def floor_division(out, a):
    k = ht.global_id()
    out[k] = a[k] * 8 - a[k] // 0.125


halved = Job("halved", lambda a: a / 2)


@halved
def one_element(out, a):
    out[ht.global_id()] = a[ht.global_id()] / 2


@halved.over(lambda n: (4 * n,))
def grid_stride(flat_out, flat_a):
    for k in range(ht.global_id(), len(flat_a), ht.global_size()):
        flat_out[k] = flat_a[k] / 2


@halved.over(lambda n: (n,))
def stretches(flat_out, flat_a, n):
    i = ht.global_id()
    for k in range(i * n, min((i + 1) * n, len(flat_a))):
        flat_out[k] = flat_a[k] / 2
