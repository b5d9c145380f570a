import numpy as np
import pytest
from PIL import Image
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


def test_the_demo_writes_a_picture_without_opencl(tmp_path):
    Image.fromarray(np.dstack([CROP, ALPHA])).save(source := tmp_path / "my photo.png")
    output = tmp_path / "new" / "out.png"
    (tmp_path / "drivers").mkdir()
    no_drivers = {"OCL_ICD_VENDORS": tmp_path / "drivers", "OCL_ICD_FILENAMES": ""}
    printed = python(photo.__file__, source, "--output", output, **no_drivers).stdout
    assert "right: within" in printed and "the dispatcher sends the blur to cpu" in printed
    assert "pocl-opencl-icd" in printed
    assert np.array_equal(np.asarray(Image.open(output))[..., 3], ALPHA)


@pytest.mark.parametrize("name", ["missing.png", "text.png", "cut.png", "."])
def test_a_bad_file_gets_one_line(name, tmp_path):
    (tmp_path / "text.png").write_text("no picture")
    Image.fromarray(CROP).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:2000])
    ended = python(photo.__file__, tmp_path / name, check=False)
    assert ended.returncode == 1 and not ended.stdout
    assert ended.stderr.startswith("cannot read") and ended.stderr.count("\n") == 1
