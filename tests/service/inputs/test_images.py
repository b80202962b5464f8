import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from demur import InputError
from demur.inputs import ImageSchema
from demur.inputs.image import decoding as images
from synthetic import image_bytes

SCHEMA = ImageSchema(size=16)
_ROWS, _COLUMNS = np.mgrid[0:40, 0:60]
PICTURE = Image.fromarray(np.dstack([_ROWS * 6, _COLUMNS * 4, _ROWS + _COLUMNS]).astype(np.uint8))


def tensor(source):
    return SCHEMA.encode(source).tensor.astype(int)


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "PNG", {}),
        ("P", "PNG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        *(("RGB", format, {}) for format in ("WEBP", "BMP", "TIFF", "GIF")),
    ],
)
def test_encodings_of_one_picture_agree(mode, format, options):
    encoded = image_bytes(PICTURE.convert(mode), format, **options)
    assert np.abs(tensor(encoded) - tensor(PICTURE)).mean() < 4


def test_paths_bytes_arrays_and_pil_images_agree(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    sources = [tmp_path / "a.png", str(tmp_path / "a.png"), image_bytes(PICTURE), np.array(PICTURE)]
    assert all((tensor(source) == tensor(PICTURE)).all() for source in sources)


def test_the_centre_square_is_kept():
    framed = ImageOps.expand(Image.new("RGB", (60, 40), "red"), (30, 0), "blue")
    assert (tensor(framed) == [255, 0, 0]).all()


@pytest.mark.parametrize("border", [(30, 0), (0, 30)])
def test_the_whole_image_keeps_its_edges(border):
    framed = ImageOps.expand(Image.new("RGB", (60, 60), "red"), border, "blue")
    pixels = ImageSchema(size=16, whole_image=True).encode(framed).tensor
    assert pixels[0, 0].tolist() == pixels[-1, -1].tolist() == [0, 0, 255]
    assert pixels[8, 8].tolist() == [255, 0, 0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PICTURE.copy()
    stored.info["exif"] = exif.tobytes()
    upright = np.array(ImageOps.exif_transpose(stored))
    for format in ("PNG", "TIFF"):
        assert (tensor(image_bytes(PICTURE, format, exif=exif)) == tensor(upright)).all()


def test_a_callers_image_is_not_turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.open(io.BytesIO(image_bytes(PICTURE, exif=exif)))
    assert (tensor(image) == tensor(PICTURE.rotate(-90, expand=True))).all()
    assert image.size == PICTURE.size


@pytest.mark.parametrize(
    ("mode", "size", "format", "reads", "kept"),
    [
        ("RGB", (2600, 1950), "JPEG", 16, ("JPEG", (1280, 960))),
        ("RGB", (1600, 800), "BMP", 16, ("JPEG", (1280, 640))),
        ("RGB", (1600, 800), "BMP", 700, ("JPEG", (1400, 700))),
        ("L", (4096, 1024), "BMP", 16, ("PNG", (2048, 512))),
        ("RGB", (60, 40), "JPEG", 16, ("JPEG", (60, 40))),
    ],
)
def test_what_is_kept_suits_a_reviewer_and_the_model(mode, size, format, reads, kept):
    source = image_bytes(PICTURE.convert(mode).resize(size), format)
    image = Image.open(io.BytesIO(ImageSchema(size=reads).keep(source).content))
    assert (image.format, image.size) == kept
    assert np.abs(tensor(image) - tensor(source)).mean() < 2


def test_broken_exif_is_ignored():
    broken = image_bytes(PICTURE, "JPEG", exif=b"Exif\0\0not a TIFF header")
    assert (tensor(broken) == tensor(image_bytes(PICTURE, "JPEG"))).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_match_their_8_bit_twin(format):
    grey = PICTURE.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert (tensor(image_bytes(deep, format)) == tensor(grey)).all()


def test_transparency_is_laid_on_white():
    assert (tensor(image_bytes(Image.new("RGBA", (9, 9), (255, 0, 0, 0)))) == 255).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (image_bytes(PICTURE, "JPEG")[:-200], "truncated"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (bytes(128) + b"DICM", "DICOM"),
        (image_bytes(PICTURE, "PPM"), "formats read"),
        (image_bytes(PICTURE.convert("F"), "TIFF"), "no known scale"),
        (np.zeros((4, 4)), "uint8"),
        ("no-such-file.png", "No such file"),
        (7, "expected a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(source, cause):
    with pytest.raises(InputError, match=cause):
        SCHEMA.encode(source)


def test_too_many_pixels_are_refused_before_decoding():
    huge = image_bytes(Image.new("1", (10_000, images.max_pixels() // 10_000 + 1)))
    with pytest.raises(InputError, match="pixels") as refusal:
        SCHEMA.encode(huge[:100])
    assert refusal.value.status == 413


def test_a_large_jpeg_is_drafted_to_nearly_the_same_tensor_however_it_is_given(tmp_path):
    path = tmp_path / "photo.jpg"
    PICTURE.resize((1201, 803)).save(path)
    assert SCHEMA.encode(path).is_draft
    with Image.open(path) as opened:
        assert (tensor(opened) == tensor(path)).all()
        assert opened.size == (1201, 803)
        assert np.abs(tensor(np.array(opened)) - tensor(path)).max() <= 3


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "I;16", "CMYK", "LAB"])
@pytest.mark.parametrize("size", [(1, 1), (1, 33), (39, 2)])
def test_every_mode_and_shape_gives_a_tensor(mode, size):
    assert tensor(image_bytes(Image.new(mode, size), "TIFF")).shape == (16, 16, 3)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
def test_large_transparent_images_take_turns_and_are_copied_once(tmp_path):
    Image.new("RGBA", (5000, 5000)).save(tmp_path / "large.png", compress_level=1)
    program = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from demur.inputs import ImageSchema
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
list(ThreadPoolExecutor(3).map(ImageSchema(size=8).encode, sys.argv[1:] * 3))
print(peak() - before)
"""
    kilobytes = subprocess.check_output([sys.executable, "-c", program, tmp_path / "large.png"])
    assert int(kilobytes) < 350_000  # One copy takes 100,000.
