"""Blur and tone-map a photograph on every device, with kernels that are written once."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from skimage import data

import hetero as ht

SIGMA, RADIUS = 2.0, 6
GAMMA = 2.2
EXPOSURE = 2.5


@ht.kernel
def to_light(light, channels, white):
    place = ht.global_id()
    light[place] = (np.float32(channels[place]) / white) ** GAMMA


@ht.kernel
def blur(out, planes, weights, down, across):
    """One pass of a separable filter. The edges repeat."""
    channel, i, j = ht.global_id()
    _, height, width = planes.shape
    total = 0.0
    for step in range(-RADIUS, RADIUS + 1):
        row = min(max(i + step * down, 0), height - 1)
        column = min(max(j + step * across, 0), width - 1)
        total += weights[step + RADIUS] * planes[channel, row, column]
    out[channel, i, j] = total


def tone_curve(light):
    """Reinhard's curve, scaled so that white stays white. Kernels and NumPy both call it."""
    exposed = EXPOSURE * light
    return 255 * (exposed * (1 + exposed / EXPOSURE**2) / (1 + exposed)) ** (1 / GAMMA) + 0.5


@ht.kernel
def tone_map(out, light):
    place = ht.global_id()
    out[place] = tone_curve(light[place])


@ht.kernel
def to_byte(out, channel, white):
    place = ht.global_id()
    out[place] = np.float32(channel[place]) * 255 / white + 0.5


def gaussian() -> np.ndarray:
    weights = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / SIGMA) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def colour_count(pixels: np.ndarray) -> int:
    """The channel after the colours, if there is one, is alpha."""
    return 3 if pixels.shape[2] >= 3 else 1


def develop(pixels: np.ndarray) -> np.ndarray:
    """From `(height, width, channels)` to RGBA bytes, on the current device."""
    height, width, count = pixels.shape
    colours, white = colour_count(pixels), int(np.iinfo(pixels.dtype).max)
    shape = (colours, height, width)
    channels = ht.layout.deinterleave(ht.array(pixels.reshape(-1, count)))

    light, spare = ht.empty(shape, np.float32), ht.empty(shape, np.float32)
    to_light[shape](light, channels[:colours].reshape(shape), white)
    weights = ht.array(gaussian())
    blur[shape](spare, light, weights, 1, 0)
    blur[shape](light, spare, weights, 0, 1)
    toned = ht.empty((colours, height * width), np.uint8)
    tone_map[shape](toned.reshape(shape), light)

    alpha = ht.full(height * width, 255, np.uint8)
    if count > colours:
        to_byte[alpha.shape](alpha, channels[colours], white)
    red, green, blue = (toned[channel % colours] for channel in range(3))
    return ht.layout.interleave([red, green, blue, alpha]).numpy().reshape(height, width, 4)


def develop_with_scipy(pixels: np.ndarray) -> np.ndarray:
    colours, levels = colour_count(pixels), pixels / np.float32(np.iinfo(pixels.dtype).max)
    light = ndimage.gaussian_filter(
        levels[..., :colours] ** GAMMA, SIGMA, radius=RADIUS, mode="nearest", axes=(0, 1)
    )
    result = np.full((*pixels.shape[:2], 4), 255, np.uint8)
    result[..., :3] = tone_curve(light)
    if pixels.shape[2] > colours:
        result[..., 3] = levels[..., colours] * 255 + 0.5
    return result


def load(path: Path) -> np.ndarray:
    """`(height, width, channels)` of 8 or 16 bits: grey or RGB, perhaps with alpha."""
    with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode == "F":
        pixels = np.nan_to_num(np.asarray(image)).clip(0)
        pixels = (pixels / max(pixels.max(), 1) * 65535).astype(np.uint16)
    elif image.mode.startswith("I"):
        pixels = np.asarray(image).clip(0, 65535).astype(np.uint16)
    else:
        colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
        pixels = np.asarray(image.convert(colours + "A" * image.has_transparency_data))
    return np.atleast_3d(pixels)


def timed(function, pixels: np.ndarray) -> tuple[np.ndarray, str]:
    start = time.perf_counter()
    result = function(pixels)
    return result, f"{(time.perf_counter() - start) * 1e3:9.1f} ms"


def on_every_device(pixels: np.ndarray) -> tuple[list[np.ndarray], bool]:
    """The right results, and whether every device gave one."""
    expected, seconds = timed(develop_with_scipy, pixels)
    print(f"\n{'':10}{'first run':>12}{'next run':>12}   against SciPy")
    print(f"{'SciPy':10}{'':12}{seconds}")
    results = []
    for device in ht.devices():
        try:
            with device:
                _, first = timed(develop, pixels)
                result, second = timed(develop, pixels)
        except (ht.DeviceError, MemoryError) as error:
            print(f"{device.name:10}failed: {error}")
            continue
        difference = abs(result.astype(np.int16) - expected).max()
        verdict = "right" if difference <= 1 else "WRONG"
        print(f"{device.name:10}{first}{second}   {verdict}: within {difference} of 255 levels")
        results += [result] * int(difference <= 1)
    return results, len(results) == len(ht.devices())


def show_dispatch(pixels: np.ndarray) -> None:
    planes = np.zeros((colour_count(pixels), *pixels.shape[:2]), np.float32)
    choice = blur[planes.shape].explain(np.empty_like(planes), planes, gaussian(), 0, 1)
    print(f"\nOn NumPy arrays, the dispatcher sends the blur to {choice.device}: {choice.reason}.")


def show_missing_backends() -> None:
    for backend in ("cuda", "opencl"):
        try:
            ht.device(backend)
        except ht.DeviceError as error:
            print(f"\nNot run on {backend}, as {error}")


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default, scikit-image's astronaut")
    parser.add_argument("--output", type=Path, default=Path("demo-output/photo.png"))
    options = parser.parse_args()
    try:
        pixels = load(options.image.expanduser()) if options.image else data.astronaut()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return f"cannot read {options.image} as an image: {getattr(error, 'strerror', 0) or error}"
    height, width, count = pixels.shape
    name = options.image or "NASA's portrait of the astronaut Eileen Collins"
    print(f"{name}: {width} x {height} pixels, {count} x {pixels.itemsize * 8} bits each")

    results, are_all_right = on_every_device(pixels)
    show_dispatch(pixels)
    show_missing_backends()
    if results:
        try:
            options.output.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(results[0]).save(options.output, "PNG")
        except OSError as error:
            return f"cannot write {options.output}: {error.strerror or error}"
        print(f"\nWrote {options.output}")
    return 0 if are_all_right else "not every device gave the right picture"


if __name__ == "__main__":
    sys.exit(main())
