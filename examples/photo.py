"""Blur and tone-map a photograph on every device, with kernels that are written once.

It also reads what microscopes save, as TIFF or PNG: integers of up to 64 bits, floats, and stacks.
"""

import argparse
import logging
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps, ImageSequence
from scipy import ndimage
from skimage import data
from tifffile import PHOTOMETRIC

import hetero as ht

SIGMA, RADIUS = 2.0, 6
GAMMA = 2.2
EXPOSURE = 2.5

MOST_PIXELS = 2 * Image.MAX_IMAGE_PIXELS  # in a plane; Pillow refuses more too
LEAST_OPAQUE = 0.1  # of the pixels, for a separate plane to count as alpha
NEARLY_BLACK = 32  # of 255
OUTLIERS = 0.1  # percent of the values at each end, such as a sensor's hot pixels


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


class NoPictureError(ValueError):
    """The file can be decoded, but what it holds cannot be shown."""


def load(path: Path) -> np.ndarray:
    """`(height, width, channels)` of 8 or 16 bits: grey or RGB, perhaps with alpha.

    Prints what it has done to make a picture of the file.
    """
    with path.open("rb") as file:
        read = read_tiff if file.read(2) in (b"II", b"MM") else read_with_pillow
    count, brightest = 0, None
    with warnings.catch_warnings(action="ignore"):
        for plane in read(path):
            count, brightest = count + 1, np.fmax(plane, brightest) if count else plane
        pixels = to_levels(np.atleast_3d(brightest))
    if count > 1:
        print(f"The file is a stack of {count} planes. Each pixel shows the brightest of them.")
    return pixels


def read_tiff(path: Path) -> Iterator[np.ndarray]:
    """The planes of the largest size, so no thumbnail."""
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise NoPictureError("it holds no picture, or is cut short")
        largest = max(file.series, key=lambda each: each.keyframe.size).keyframe
        if needs_conversion(largest):
            yield from read_with_pillow(path)
            return
        if (area := largest.imagelength * largest.imagewidth) > MOST_PIXELS:
            raise NoPictureError(f"a plane has {area} pixels, and the most is {MOST_PIXELS}")
        for series in file.series:
            if series.keyframe.shape == largest.shape:
                for page in series.asarray(out="memmap").reshape(-1, *largest.shaped):
                    yield from planes_of(page, series.keyframe)


def needs_conversion(tags: tifffile.TiffPage) -> bool:
    """Such as CMYK. A palette of more than 8 bits only tints a microscope's grey."""
    if tags.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE):
        return tags.bitspersample <= 8
    return tags.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.CFA)


def planes_of(page: np.ndarray, tags: tifffile.TiffPage) -> Iterator[np.ndarray]:
    """`page` has the axes `(separate samples, depth, height, width, interleaved samples)`."""
    if page.dtype.kind == "c":
        raise NoPictureError("its pixels are complex numbers. Save their magnitude")
    if tags.photometric == PHOTOMETRIC.MINISWHITE:
        page = -page if page.dtype.kind == "f" else ~page
    colours = 3 if tags.photometric == PHOTOMETRIC.RGB else 1
    has_alpha = len(tags.extrasamples) == 1 and tags.extrasamples[0]
    # Unless it is told otherwise, tifffile labels a stack of four planes as RGB and alpha.
    if has_alpha and len(page) == 4 and np.mean(page[3] == opaque(page.dtype)) < LEAST_OPAQUE:
        colours, has_alpha = 1, False
    for samples in np.concatenate(page, axis=-1) if len(page) > 1 else page[0]:
        samples = upright(samples, tags.tags.valueof("Orientation"))
        if colours == 1 and not has_alpha:
            yield from np.moveaxis(samples, -1, 0)
        else:
            yield samples[..., : colours + bool(has_alpha)]


def read_with_pillow(path: Path) -> Iterator[np.ndarray]:
    """The frames of a PNG or a TIFF are a stack. Of any others, only the first counts."""
    # Given a path, Pillow maps the file, and then garbles a TIFF that is stored on its side.
    with path.open("rb") as stream, Image.open(stream) as file:
        if file.format == "PNG" and file.tile[0][3] in ("LA;16B", "RGB;16B", "RGBA;16B"):
            from imagecodecs import apng_decode  # Pillow would keep only 8 of the 16 bits

            orientation = file.getexif().get(ExifTags.Base.Orientation)
            for pixels in np.array(apng_decode(path.read_bytes()), ndmin=4):
                yield upright(pixels, orientation)
            return
        size, has_alpha = file.size, file.has_transparency_data
        for frame in ImageSequence.Iterator(file) if file.format in ("PNG", "TIFF") else [file]:
            if frame.size == size:
                yield pixels_of(ImageOps.exif_transpose(frame), has_alpha)


def pixels_of(image: Image.Image, has_alpha: bool) -> np.ndarray:
    if image.mode.startswith(("F", "I")):  # grey of more than 8 bits
        return np.asarray(image)
    colours = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image.convert(colours + "A" * has_alpha))


def upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """`orientation` is the tag of TIFF and Exif, from 1 to 8."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def opaque(dtype: np.dtype) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def to_levels(pixels: np.ndarray) -> np.ndarray:
    """Bytes stay as they are, unless all are nearly black. NaN becomes black."""
    colours, alpha = np.split(pixels, [colour_count(pixels)], axis=2)
    if pixels.dtype == np.uint8 and not colours.min() < colours.max() < NEARLY_BLACK:
        return np.array(pixels)
    black, white = display_range(colours)
    print(f"The file holds {pixels.dtype.name}. Black is {black:g}, and white is {white:g}.")
    # Two floats may be too far apart to subtract, but never their halves.
    colours = (colours.astype(float) / 2 - black / 2) / (white / 2 - black / 2)
    levels = np.dstack([colours, alpha.astype(float) / opaque(pixels.dtype)])
    return (np.nan_to_num(levels).clip(0, 1) * 65535 + 0.5).astype(np.uint16)


def display_range(colours: np.ndarray) -> tuple[float, float]:
    """All of a usual range, such as 12 bits, if the values fill most of it. Else their own."""
    values = colours[np.isfinite(colours)].astype(float)
    if not values.size:
        raise NoPictureError("every pixel is NaN or infinite")
    black, white = np.percentile(values, [OUTLIERS, 100 - OUTLIERS], method="nearest")
    if black == white:
        black, white = values.min(), values.max()
    full = 2 ** int(max(white, 1)).bit_length() - 1
    is_usual = black == white or (black >= 0 and white - black > full / 2)
    return (0, float(full)) if is_usual else (black, white)


def cause_of(error: Exception) -> str:
    if isinstance(error, NoPictureError | Image.DecompressionBombError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return "it does not fit in memory"
    if isinstance(error, Image.UnidentifiedImageError):
        return "it is not in a known format, such as TIFF, PNG or JPEG"
    return getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"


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
    logging.getLogger("tifffile").disabled = True  # it logs what it then raises
    try:
        pixels = load(options.image.expanduser()) if options.image else data.astronaut()
    except Exception as error:  # each decoder has errors of its own
        return f"cannot read {options.image} as an image: {cause_of(error)}"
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
