"""A path tracer for spheres of three materials, written with dataclasses."""

import enum
import math
from dataclasses import dataclass

import numpy as np

import hetero as ht

MOST_BOUNCES = 8


@dataclass(frozen=True)
class Vec:
    x: float
    y: float
    z: float

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, other):
        if isinstance(other, Vec):
            return Vec(self.x * other.x, self.y * other.y, self.z * other.z)
        return Vec(self.x * other, self.y * other, self.z * other)

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    @property
    def unit(self):
        return self * (1 / math.sqrt(self @ self))


@dataclass
class Random:
    """A small generator. Each work-item has its own, which changes as it is used."""

    state: np.uint32

    def uniform(self):
        self.state = self.state * 747796405 + 2891336453
        word = ((self.state >> ((self.state >> 28) + 4)) ^ self.state) * 277803737
        return np.float32(((word >> 22) ^ word) >> 8) * 2.0**-24

    def direction(self):
        z, angle = 2 * self.uniform() - 1, math.tau * self.uniform()
        radius = math.sqrt(1 - z * z)
        return Vec(radius * math.cos(angle), radius * math.sin(angle), z)


class Material(enum.Enum):
    MATTE = "matte"
    METAL = "metal"
    GLASS = "glass"


@dataclass
class Sphere:
    centre: Vec
    radius: float
    colour: Vec
    material: Material = Material.MATTE

    def distance(self, ray):
        """How far along the ray it is first met, or infinity."""
        offset = self.centre - ray.origin
        middle = offset @ ray.direction
        squared = middle * middle - offset @ offset + self.radius * self.radius
        if squared < 0:
            return math.inf
        half = math.sqrt(squared)
        distance = middle - half if middle - half > 1e-3 else middle + half
        return distance if distance > 1e-3 else math.inf


@dataclass
class Ray:
    origin: Vec
    direction: Vec

    def bounce(self, sphere, distance, random):
        self.origin += self.direction * distance
        normal = (self.origin - sphere.centre) * (1 / sphere.radius)
        cosine = self.direction @ normal
        mirrored = self.direction - normal * (2 * cosine)
        match sphere.material:
            case Material.MATTE:
                self.direction = (normal + random.direction() * 0.999).unit
            case Material.METAL:
                self.direction = mirrored.unit
            case Material.GLASS:
                ratio = np.float32(1 / 1.5 if cosine < 0 else 1.5)
                squared = 1 - ratio * ratio * (1 - cosine * cosine)
                if squared < 0 or random.uniform() < 0.04 + 0.96 * (1 - abs(cosine)) ** 5:
                    self.direction = mirrored.unit
                else:
                    along = math.copysign(math.sqrt(squared), cosine) - ratio * cosine
                    self.direction = (self.direction * ratio + normal * along).unit


def light_along(ray, spheres, random):
    share = Vec(1.0, 1.0, 1.0)
    for _ in range(MOST_BOUNCES):
        distance, sphere = min(((e.distance(ray), e) for e in spheres), key=lambda hit: hit[0])
        if distance == math.inf:
            height = 0.5 + 0.5 * ray.direction.y
            return share * Vec(1 - 0.5 * height, 1 - 0.3 * height, 1.0)
        ray.bounce(sphere, distance, random)
        share *= sphere.colour
    return Vec(0.0, 0.0, 0.0)


@ht.kernel
def trace(image, spheres, samples):
    row, column = ht.global_id()
    height, width = ht.global_size()
    random, total = Random(np.uint32(row * width + column) * 2654435761), Vec(0.0, 0.0, 0.0)
    for _ in range(samples):
        x, y = column + random.uniform() - width / 2, height / 2 - row - random.uniform()
        ray = Ray(Vec(0.0, 0.3, 2.0), Vec(x / height, y / height - 0.1, -1.0).unit)
        total += light_along(ray, spheres, random)
    image[row, column] = total.x / samples, total.y / samples, total.z / samples


def sphere(centre, radius, colour, material=Material.MATTE):
    """With float32 fields, the kernel computes in float32."""
    return Sphere(Vec(*np.float32(centre)), np.float32(radius), Vec(*np.float32(colour)), material)


SCENE = [
    sphere((0, -30.5, -1), 30, (0.6, 0.6, 0.5)),
    sphere((0, 0, -1.2), 0.5, (0.7, 0.2, 0.2)),
    sphere((1.05, 0, -1), 0.5, (0.8, 0.7, 0.4), Material.METAL),
    sphere((-1.05, 0, -1), 0.5, (1, 1, 1), Material.GLASS),
    sphere((-0.35, -0.35, -0.1), 0.15, (0.2, 0.3, 0.7)),
    sphere((0.4, -0.35, 0), 0.15, (0.9, 0.9, 0.9), Material.METAL),
]


def render(shape=(240, 400), samples=32, spheres=SCENE):
    image = np.empty((*shape, 3), np.float32)
    trace[shape](image, spheres, samples)
    return image


if __name__ == "__main__":
    from PIL import Image

    Image.fromarray(np.uint8(255 * np.sqrt(render().clip(0, 1)))).save("spheres.png")
    print("wrote spheres.png")
