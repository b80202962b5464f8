"""DICOM, HEIC and 16 bits."""

import io
import subprocess
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid

from demur import DataError, InputError
from demur.data import read_for_training
from demur.inputs import ImageSchema
from demur.inputs.image.decoding import as_file, brightest, decode, open_image
from demur.inputs.image.review import group_of
from running import ROOT
from synthetic import image_bytes

RAMP = np.tile(np.array([0, 1000, 1050, 1100, 4095], np.uint16), (5, 1))
NOISE = np.random.default_rng(0).integers(4096, size=(40, 36, 3), dtype=np.uint16)


def item(**tags):
    """A sequence of one."""
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def table(first, bits, entries):
    [lut] = item()
    lut.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    lut.add_new("LUTData", "OW", entries.tobytes())
    return [lut]


def dicom(pixels=RAMP, photometric="MONOCHROME2", compression=None, frame=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientName = uid.SecondaryCaptureImageStorage, "A^Secret"
    file.set_pixel_data(pixels, photometric, 12 if pixels.itemsize == 2 else 8)
    file.update(tags)
    if compression == uid.RLELossless and not frame:
        file.compress(compression)
    elif compression:
        file.file_meta.TransferSyntaxUID = compression
    if frame:
        file.PixelData = encaps.encapsulate([bytes(frame)])
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -2100}
WINDOW = {"WindowCenter": 0.5, "WindowWidth": 501}
NARROW = {"RescaleSlope": 0.001, "RescaleIntercept": 0, "WindowCenter": 1.05, "WindowWidth": 0.25}


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, [0, 62, 65, 68, 255]),
        ({"compression": uid.RLELossless}, [0, 62, 65, 68, 255]),
        ({"photometric": "MONOCHROME1"}, [255, 193, 190, 187, 0]),
        ({"WindowCenter": [1050.5, 9], "WindowWidth": [251, 9]}, [0, 76, 128, 178, 255]),
        (RESCALE | WINDOW, [0, 76, 128, 178, 255]),
        (
            {
                "SharedFunctionalGroupsSequence": item(
                    PixelValueTransformationSequence=item(**RESCALE),
                    FrameVOILUTSequence=item(WindowCenter=9, WindowWidth=9),
                ),
                "PerFrameFunctionalGroupsSequence": item(FrameVOILUTSequence=item(**WINDOW)),
            },
            [0, 76, 128, 178, 255],
        ),
        (NARROW | {"VOILUTFunction": "LINEAR_EXACT"}, [0, 76, 128, 178, 255]),
        (NARROW | {"VOILUTFunction": "SIGMOID"}, [0, 79, 128, 176, 255]),
        ({"WindowCenter": 1050, "WindowWidth": 1}, [0, 0, 255, 255, 255]),
        *(
            ({"VOILUTSequence": table(0, 8, (np.arange(2048) // 8).astype(word))}, shown)
            for word, shown in dict.fromkeys(("u1", "<u2"), (0, 125, 131, 137, 255)).items()
        ),
        (
            {"ModalityLUTSequence": table(1000, 16, np.arange(100, dtype="<u2") ** 2)},
            [0, 0, 65, 255, 255],
        ),
        ({"RescaleSlope": "", "RescaleIntercept": ""}, [0, 62, 65, 68, 255]),
        ({"PresentationLUTShape": "INVERSE"}, [255, 193, 190, 187, 0]),
    ],
)
def test_dicom_is_read_as_a_viewer_shows_it(options, shown):
    assert np.asarray(decode(dicom(**options)))[0].tolist() == pytest.approx(shown, abs=1)


@pytest.mark.parametrize(
    ("photometric", "padding", "shown"),
    [
        ("MONOCHROME2", {"PixelPaddingValue": -2000}, [0, 0, 232, 243, 255]),
        ("MONOCHROME1", {"PixelPaddingValue": -2000}, [0, 255, 23, 12, 0]),
        (
            "MONOCHROME2",
            {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": 0},
            [0, 0, 0, 128, 255],
        ),
    ],
)
def test_padding_is_black_and_takes_no_contrast(photometric, padding, shown):
    pixels = np.array([[-2000, 0, 1000, 1050, 1100]], np.int16)
    assert np.asarray(decode(dicom(pixels, photometric, **padding)))[0].tolist() == shown


def test_a_window_that_misses_the_scan_is_warned_of():
    blank, usual = (dicom(WindowCenter=centre, WindowWidth=400) for centre in (9000, 1000))
    assert [each.code for each in ImageSchema(size=8).encode(blank).warnings] == ["low_contrast"]
    assert not ImageSchema(size=8).encode(usual).warnings


def test_a_scan_that_is_blank_but_for_a_speck_is_warned_of():
    speck = np.full((60, 60), 4000, np.uint16)
    speck[0, 0] = 0
    for blank in (dicom(speck, WindowCenter=500, WindowWidth=1000), dicom(0 * NOISE, "RGB")):
        assert ImageSchema(size=8).encode(blank).warnings[0].code == "low_contrast"


def test_pixels_in_floating_point_are_read():
    file = pydicom.dcmread(io.BytesIO(dicom()))
    del file.PixelData, file.BitsStored, file.HighBit, file.PixelRepresentation
    file.BitsAllocated, file.FloatPixelData = 32, (RAMP / 4096).astype("<f4").tobytes()
    file.save_as(content := io.BytesIO())
    assert np.array_equal(decode(content.getvalue()), decode(dicom()))


def test_a_file_without_its_preamble_or_meta_data_is_read():
    file = pydicom.dcmread(io.BytesIO(dicom()))
    file.preamble, file.file_meta = None, pydicom.dataset.FileMetaDataset()
    file.save_as(bare := io.BytesIO(), implicit_vr=True, little_endian=True)
    for content in (dicom()[132:], bare.getvalue()):
        assert np.array_equal(decode(content), decode(dicom()))


COMPRESSIONS = {
    uid.JPEGLosslessSV1: lambda x: imagecodecs.jpeg8_encode(
        x, lossless=True, bitspersample=12, outcolorspace="RGB" if x.ndim == 3 else None
    ),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda x: imagecodecs.jpeg2k_encode(x, level=0, bitspersample=12),
    uid.HTJ2KLossless: lambda x: imagecodecs.htj2k_encode(x, reversible=True),
}


@pytest.mark.parametrize("syntax", [*COMPRESSIONS, uid.RLELossless], ids=lambda each: each.keyword)
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "RGB"])
def test_every_compression_gives_the_plain_files_pixels(syntax, photometric):
    pixels = NOISE if photometric == "RGB" else NOISE[:, :, 0].copy()
    frame = COMPRESSIONS[syntax](pixels) if syntax in COMPRESSIONS else None
    plain = decode(dicom(pixels, photometric))
    assert np.array_equal(decode(dicom(pixels, photometric, syntax, frame)), plain)
    assert len(np.unique(plain)) > 250


@pytest.mark.parametrize("syntax", COMPRESSIONS, ids=lambda each: each.keyword)
def test_a_larger_image_inside_is_refused_undecoded(syntax, monkeypatch):
    content = dicom(compression=syntax, frame=COMPRESSIONS[syntax](NOISE[:, :, 0].copy()))
    for decoder in ("jpeg8_decode", "jpegls_decode", "jpeg2k_decode"):
        monkeypatch.setattr(imagecodecs, decoder, None)
    with pytest.raises(InputError, match="not what its tags describe"):
        decode(content)


@pytest.mark.parametrize("syntax", COMPRESSIONS, ids=lambda each: each.keyword)
def test_half_an_image_inside_is_refused(syntax):
    frame = COMPRESSIONS[syntax](NOISE)
    with pytest.raises(InputError, match="truncated"):
        decode(dicom(NOISE, "RGB", syntax, frame[: len(frame) // 2]))


def test_dicom_in_colour_and_with_a_palette():
    colours = np.array([[[255, 0, 0], [0, 0, 255]]], np.uint8)
    assert np.array_equal(decode(dicom(colours, "RGB")), colours)
    palette = {}
    for name, levels in zip(("Red", "Green", "Blue"), colours[0].T, strict=True):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (levels.astype("<u2") * 257).tobytes()
    indexed = dicom(np.array([[0, 1]], np.uint8), "PALETTE COLOR", **palette)
    assert np.array_equal(decode(indexed), colours)


def deflated_behind_long_meta_data():
    file = pydicom.dcmread(io.BytesIO(dicom()))
    file.file_meta.FileMetaInformationVersion = bytes(2000)
    file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    file.save_as(content := io.BytesIO())
    return content.getvalue()


RUN_LENGTHS = np.array([1, 64, *[0] * 14], "<u4").tobytes() + b"\x81\0" * 1000
LONG_PALETTE = {
    "RedPaletteColorLookupTableDescriptor": [0, 0, 16],
    "SegmentedRedPaletteColorLookupTableData": np.array(
        [0, 1, 0, *[1, 60_000, 9] * 2], "<u2"
    ).tobytes(),
}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (dicom(np.stack([RAMP] * 3)), "has 3 frames"),
        (dicom()[:-20], "truncated or damaged"),
        (dicom(Rows=0), "no pixels"),
        (dicom(Rows=60_000, Columns=60_000), "DEMUR_MAX_PIXELS"),
        (dicom(NOISE, "RGB", Rows=6000, Columns=6000), "DEMUR_MAX_PIXELS"),
        (deflated_behind_long_meta_data(), "deflated"),
        (dicom(SharedFunctionalGroupsSequence=item(EncapsulatedDocument=bytes(2**21))), "of tags"),
        (dicom(compression=uid.RLELossless, frame=RUN_LENGTHS, BitsAllocated=8), "damaged"),
        (dicom(photometric="PALETTE COLOR", **LONG_PALETTE), "palette is too long"),
    ],
    ids=["frames", "cut", "empty", "huge", "huge in colour", "deflated", "tags", "runs", "palette"],
)
def test_dicom_that_cannot_be_used(content, cause):
    with pytest.raises(InputError, match=cause):
        decode(content)


def test_large_tags_that_are_not_needed_are_skipped():
    assert np.array_equal(decode(dicom(EncapsulatedDocument=bytes(2**21))), decode(dicom()))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
def test_small_files_of_large_scans_take_turns(tmp_path):
    frame = imagecodecs.jpegls_encode(np.zeros((5000, 5000), np.uint16))
    (path := tmp_path / "large.dcm").write_bytes(
        dicom(compression=uid.JPEGLSLossless, frame=frame, Rows=5000, Columns=5000)
    )
    program = """
import re, sys, imagecodecs, pydicom
from concurrent.futures import ThreadPoolExecutor
from demur.inputs import ImageSchema
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
list(ThreadPoolExecutor(3).map(ImageSchema(size=8).encode, sys.argv[1:] * 3))
print(peak() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program, path])) < 8 * 25_000


def test_dicom_is_served_and_kept_without_its_tags(image_server):
    assert image_server.post(
        "/predict", content=dicom(), headers={"content-type": "application/dicom"}
    ).is_success
    assert b"Secret" in dicom()
    assert b"Secret" not in ImageSchema(size=8).keep(dicom()).content


def test_files_are_found_by_content_and_grouped_by_patient(tmp_path):
    for label, patient in (("ill", "p1"), ("well", "p2")):
        (tmp_path / label).mkdir()
        for name in ("IM0001", "1.2.840.7"):
            (tmp_path / label / name).write_bytes(dicom(PatientID=patient))
        (tmp_path / label / "notes").write_text("BMI is high")
    dataset = read_for_training(tmp_path, None, has_header=True, group="patient_id")
    assert list(dataset.groups) == ["p1", "p1", "p2", "p2"]
    with pytest.raises(DataError, match="can be grouped by PatientID"):
        read_for_training(tmp_path, None, has_header=True, group="ward")


@pytest.mark.parametrize(
    ("patients", "groups"), [(["a", "a", "b", ""], ["a", "a", "b", None]), (["anon"] * 4, [])]
)
def test_patients_are_the_default_groups_unless_all_have_one_id(patients, groups, tmp_path):
    (tmp_path / "ill").mkdir()
    for number, patient in enumerate(patients):
        (tmp_path / "ill" / f"{number}.dcm").write_bytes(dicom(PatientID=patient))
    dataset = read_for_training(tmp_path, None, has_header=True)
    assert list(dataset.groups) == groups


def test_heic_is_read():
    """The file is a red half beside a blue one, with a tag that turns it upright."""
    pixels = np.asarray(decode(ROOT / "tests/fixtures/halves.heic"))
    assert pixels.shape == (64, 32, 3)
    assert [pixels[4, 16].argmax(), pixels[60, 16].argmax()] == [0, 2]


def test_twelve_bits_in_sixteen_keep_their_contrast_or_are_warned_of():
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    for source in (image_bytes(Image.fromarray(ramp)), ramp, as_file(ramp)):
        fitting, other = (ImageSchema(size=64, bits=bits).encode(source) for bits in (12, 16))
        assert (len(np.unique(fitting.tensor)), fitting.warnings) == (256, ())
        assert [each.code for each in other.warnings] == ["low_contrast"]
    assert ImageSchema(size=8, bits=10).encode(ramp).warnings[0].code == "unusual_value"


@pytest.mark.parametrize(
    "write",
    [
        imagecodecs.png_encode,
        imagecodecs.tiff_encode,
        lambda pixels: imagecodecs.tiff_encode(pixels, compression="lzw"),
        lambda pixels: imagecodecs.png_encode(
            np.dstack([pixels, np.full_like(pixels, 65535)[..., 0]])
        ),
    ],
    ids=["PNG", "TIFF", "LZW", "RGBA"],
)
def test_twelve_bit_colour_keeps_its_contrast_as_grey_does(write):
    content, schema = bytes(write(NOISE)), ImageSchema(size=8, bits=12)
    assert np.array_equal(np.asarray(decode(content, 12))[:, :, 1], decode(NOISE[:, :, 1], 12))
    assert brightest(open_image(content)) == 4095
    assert schema.encode(Image.open(io.BytesIO(content))).digest == schema.encode(content).digest
    assert [each.code for each in ImageSchema(size=8).encode(content).warnings] == ["low_contrast"]
    assert np.array_equal(decode(content), NOISE >> 8)


def test_colour_dicom_that_uses_twelve_of_its_sixteen_bits():
    assert np.array_equal(decode(dicom(NOISE, "RGB", BitsStored=16)), decode(dicom(NOISE, "RGB")))


def test_a_deep_tiff_in_which_zero_is_white():
    black = Image.fromarray(np.zeros((2, 2), np.uint16))
    assert decode(image_bytes(black, "TIFF", tiffinfo={262: 0})).getextrema() == (255, 255)


@pytest.mark.parametrize(("side", "media_type"), [(16, "image/png"), (1100, "image/jpeg")])
def test_a_kept_scan_has_a_pseudonym_only_if_the_model_groups_patients(side, media_type):
    def kept(patient, *, grouped=True):
        content = dicom(np.zeros((side, side), np.uint8), PatientID=patient)
        found = ImageSchema(size=16, grouped=grouped).keep(content)
        assert found.media_type == media_type
        assert b"Secret" not in found.content
        return group_of(found.content)

    assert kept("Secret-1") == kept("Secret-1") != kept("Secret-2")
    assert kept("") is kept("Secret-1", grouped=False) is None


@pytest.mark.parametrize(
    ("written", "expected"),
    [(b"1050,5\\9", [0, 76, 128, 178, 255]), (b"\\1050.5 ", [0, 62, 65, 68, 255])],
)
def test_a_window_may_have_a_decimal_comma_or_an_empty_first_value(written, expected):
    content = dicom(WindowCenter=["1050.5", "9"], WindowWidth=251, ModalityLUTSequence=item())
    assert np.asarray(decode(content.replace(b"1050.5\\9", written)))[0].tolist() == expected
