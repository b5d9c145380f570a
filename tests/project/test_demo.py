import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from skimage import data

from examples import photo
from tests.helpers import python

CROP = data.astronaut()[100:161, 180:277]
ALPHA = np.linspace(0, 255, CROP[..., 0].size).reshape(CROP.shape[:2]).astype(np.uint8)


def palette_with_a_hole():
    image = Image.fromarray(CROP).quantize(16)
    image.info["transparency"] = 3
    return image


# Each with the file's suffix, and the channels and bytes of a pixel.
IMAGES = {
    "rgb": (lambda: Image.fromarray(CROP), "png", 3, 1),
    "rgba": (lambda: Image.fromarray(np.dstack([CROP, ALPHA])), "png", 4, 1),
    "grey": (lambda: Image.fromarray(CROP).convert("L"), "png", 1, 1),
    "grey with alpha": (lambda: Image.fromarray(np.dstack([CROP[..., 0], ALPHA])), "png", 2, 1),
    "palette": (lambda: Image.fromarray(CROP).quantize(16), "gif", 3, 1),
    "palette with a hole": (palette_with_a_hole, "png", 4, 1),
    "16 bits": (lambda: Image.fromarray(CROP[..., 0].astype(np.uint16) * 257), "png", 1, 2),
    "float": (lambda: Image.fromarray(CROP[..., 0].astype(np.float32)), "tiff", 1, 2),
    "cmyk": (lambda: Image.fromarray(CROP).convert("CMYK"), "jpg", 3, 1),
    "one pixel": (lambda: Image.fromarray(CROP[:1, :1]), "png", 3, 1),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_every_kind_of_image_matches_scipy(kind, tmp_path, hetero_device):
    make, suffix, channels, itemsize = IMAGES[kind]
    make().save(path := tmp_path / f"image.{suffix}")
    pixels = photo.load(path)
    assert (pixels.shape[2], pixels.itemsize) == (channels, itemsize)
    result, expected = photo.develop(pixels), photo.develop_with_scipy(pixels)
    assert result.shape == (*pixels.shape[:2], 4)
    assert abs(result.astype(int) - expected).max() <= 1


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def png(pixels):
    return lambda path: path.write_bytes(imagecodecs.apng_encode(np.ascontiguousarray(pixels)))


def stack(picture, count):
    """Each plane holds some rows of the picture, and is black elsewhere."""
    planes = np.zeros((count, *picture.shape), picture.dtype)
    for number, plane in enumerate(planes):
        plane[number::count] = picture[number::count]
    return planes


def changed(pixels, place, value):
    pixels = pixels.copy()
    pixels[place] = value
    return pixels


def with_a_thumbnail(path):
    with tifffile.TiffWriter(path) as file:
        for page in (RGB[::4, ::4], *stack(GREY, 2)):
            file.write(page)


RGB = CROP.copy()
RGB[:2], RGB[-2:] = 0, 255  # so that every way of scaling agrees
GREY, RGBA, GREEN = RGB[..., 1], np.dstack([RGB, ALPHA]), RGB * np.uint8([0, 1, 0])
GREY_12, RGB_12 = GREY * np.uint16(16), RGB * np.uint16(16)
ALPHA_16, CUT_OUT = ALPHA * np.uint16(257), changed(RGBA, np.s_[:20, :, 3], 255)
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
IN_GREY = {"photometric": "minisblack"}
GREENS = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)

# How to write each file, and the bytes that it should look like.
FILES = {
    "8 bits": (tiff(GREY), GREY),
    "8 bits, nearly black": (png(GREY // 17), GREY // 17 * 17),
    "1 bit": (tiff(GREY > 99, **IN_GREY), (GREY > 99) * 255),
    "12 bits, packed": (tiff(GREY_12, bitspersample=12), GREY),
    "12 bits, PNG": (png(GREY_12), GREY),
    "12 bits with alpha, PNG": (png(np.dstack([GREY_12, ALPHA_16])), np.dstack([GREY, ALPHA])),
    "16 bits, big-endian": (tiff(GREY * np.uint16(257), byteorder=">"), GREY),
    "16 bits, 0 is white": (tiff(~(GREY * np.uint16(257)), photometric="miniswhite"), GREY),
    "an offset and a hot pixel": (tiff(changed(GREY + np.uint16(900), (-1, 0), 65535)), GREY),
    "32 bits": (tiff(GREY * np.uint32(0x01010101)), GREY),
    "32 bits, signed": (tiff(GREY * np.int32(1000) - 99_000), GREY),
    "float": (tiff(GREY / np.float32(255)), GREY),
    "float, tiny": (tiff(GREY * 1e-12), GREY),
    "float, huge": (tiff((GREY - 127.5) * 1e306), GREY),
    "float, negative and NaN": (tiff(changed(GREY - 500.0, 9, np.nan)), changed(GREY, 9, 0)),
    "float, infinite": (tiff(changed(GREY / 255, 9, np.inf)), changed(GREY, 9, 255)),
    "float, RGB": (tiff(RGB / 255, photometric="rgb"), RGB),
    "all zero": (tiff(GREY * 0.0), GREY * 0),
    "constant": (tiff(np.full(GREY.shape, 0.2)), GREY * 0 + 51),
    "16-bit RGB, LZW": (tiff(RGB * np.uint16(257), compression="lzw"), RGB),
    "12-bit RGB, PNG": (png(RGB_12), RGB),
    "12-bit RGBA, PNG": (png(np.dstack([RGB_12, ALPHA_16])), RGBA),
    "planar RGB": (tiff(np.moveaxis(RGB_12, 2, 0), **PLANAR), RGB),
    "planar RGBA": (tiff(np.moveaxis(CUT_OUT, 2, 0), **PLANAR), CUT_OUT),
    "CMYK": (lambda path: Image.fromarray(RGB).convert("CMYK").save(path, "TIFF"), RGB),
    "stack of 3": (tiff(stack(GREY_12, 3), **IN_GREY), GREY),
    "stack of 4": (tiff(stack(GREY_12, 4), **IN_GREY), GREY),
    "stack of 4, labelled RGBA": (tiff(stack(GREY, 4), **PLANAR), GREY),
    "stack, ImageJ": (tiff(stack(GREY_12, 6).reshape(2, 3, *GREY.shape), imagej=True), GREY),
    "stack with a palette": (tiff(stack(GREY, 5), colormap=GREENS), GREEN),
    "stack with a thumbnail": (with_a_thumbnail, GREY),
    "stack of RGB": (tiff(stack(RGB, 5), compression="zlib"), RGB),
    "stack, PNG": (png(stack(GREY_12, 3)), GREY),
    "stack of RGB, PNG": (png(stack(RGB_12, 2)), RGB),
}


@pytest.mark.parametrize("kind", FILES)
def test_what_a_microscope_saves_looks_like_the_picture(kind, tmp_path, capsys):
    write, expected = FILES[kind]
    write(path := tmp_path / "image")
    pixels, expected = photo.load(path), np.atleast_3d(expected)
    assert pixels.shape == expected.shape and pixels.dtype in (np.uint8, np.uint16)
    assert abs(pixels / np.iinfo(pixels.dtype).max * 255 - expected).max() <= 1
    assert ("is a stack" in capsys.readouterr().out) == kind.startswith("stack")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_tiff_is_turned_upright(orientation, mode, tmp_path):
    image = Image.fromarray(RGB)
    image.getexif()[0x0112] = orientation
    image.convert(mode).save(path := tmp_path / "image.tif", tiffinfo={0x0112: orientation})
    assert np.array_equal(photo.load(path), ImageOps.exif_transpose(image))


def test_the_demo_writes_a_picture_without_opencl(tmp_path):
    Image.fromarray(np.dstack([CROP, ALPHA])).save(source := tmp_path / "my photo.png")
    output = tmp_path / "new" / "out.png"
    (tmp_path / "drivers").mkdir()
    no_drivers = {"OCL_ICD_VENDORS": tmp_path / "drivers", "OCL_ICD_FILENAMES": ""}
    printed = python(photo.__file__, source, "--output", output, **no_drivers).stdout
    assert "right: within" in printed and "the dispatcher sends the blur to cpu" in printed
    assert "pocl-opencl-icd" in printed
    assert np.array_equal(np.asarray(Image.open(output))[..., 3], ALPHA)


def cut(write):
    def write_and_cut(path):
        write(path)
        path.write_bytes(path.read_bytes()[:2000])

    return write_and_cut


BAD_FILES = {
    "missing": (lambda path: None, "No such file"),
    "folder": (lambda path: path.mkdir(), "Is a directory"),
    "text": (lambda path: path.write_text("no picture"), "not in a known format"),
    "cut PNG": (cut(png(RGB)), "cut short"),
    "cut 16-bit PNG": (cut(png(RGB_12)), "cut short"),
    "cut stack": (cut(tiff(stack(GREY, 5))), "cut short"),
    "cut LZW": (cut(tiff(RGB_12, compression="lzw")), "cut short"),
    "all NaN": (tiff(GREY * np.nan), "every pixel is NaN"),
    "complex": (tiff(GREY * 1j), "complex numbers"),
    "too large": (tiff(None, shape=(20_000, 9000), dtype="u1"), "180000000 pixels"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_gets_one_line_with_the_cause(kind, tmp_path, monkeypatch, capsys):
    write, cause = BAD_FILES[kind]
    write(path := tmp_path / "image")
    monkeypatch.setattr("sys.argv", ["photo.py", str(path)])
    message = photo.main()
    assert message.startswith(f"cannot read {path}") and cause in message and "\n" not in message
    assert capsys.readouterr() == ("", "")


def test_a_decoders_log_stays_out_of_the_message(tmp_path):
    cut(tiff(stack(GREY, 5)))(path := tmp_path / "cut.tif")
    ended = python(photo.__file__, path, check=False)
    assert ended.returncode == 1 and not ended.stdout
    assert ended.stderr.startswith("cannot read") and ended.stderr.count("\n") == 1
