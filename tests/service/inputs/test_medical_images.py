"""DICOM, HEIC and deep grey."""

import io

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from demur import DataError, InputError
from demur.data import read_for_training
from demur.data.readers.patients import by_patient_if_known
from demur.inputs import ImageSchema
from demur.inputs.image.decoding import as_file, decode
from running import ROOT
from synthetic import image_bytes

RAMP = np.tile(np.array([0, 1000, 1050, 1100, 4095], np.uint16), (5, 1))


def dicom(pixels=RAMP, photometric="MONOCHROME2", compression=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientName = uid.SecondaryCaptureImageStorage, "A^Secret"
    file.set_pixel_data(pixels, photometric, 12 if pixels.itemsize == 2 else 8)
    file.update(tags)
    if compression:
        file.compress(compression)
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, [0, 62, 65, 68, 255]),
        ({"compression": uid.RLELossless}, [0, 62, 65, 68, 255]),
        ({"photometric": "MONOCHROME1"}, [255, 193, 190, 187, 0]),
        ({"WindowCenter": [1050.5, 9], "WindowWidth": [251, 9]}, [0, 76, 128, 178, 255]),
        (
            {"RescaleSlope": 2, "RescaleIntercept": -2100, "WindowCenter": 0.5, "WindowWidth": 501},
            [0, 76, 128, 178, 255],
        ),
    ],
)
def test_dicom_is_read_as_a_viewer_shows_it(options, shown):
    assert np.asarray(decode(dicom(**options)))[0].tolist() == pytest.approx(shown, abs=1)


def test_dicom_in_colour_and_with_a_palette():
    colours = np.array([[[255, 0, 0], [0, 0, 255]]], np.uint8)
    assert np.array_equal(decode(dicom(colours, "RGB")), colours)
    palette = {}
    for name, levels in zip(("Red", "Green", "Blue"), colours[0].T, strict=True):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (levels.astype("<u2") * 257).tobytes()
    indexed = dicom(np.array([[0, 1]], np.uint8), "PALETTE COLOR", **palette)
    assert np.array_equal(decode(indexed), colours)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (dicom(np.stack([RAMP] * 3)), "has 3 frames"),
        (dicom()[:-20], "truncated or damaged"),
        (dicom(Rows=60_000, Columns=60_000), "DEMUR_MAX_PIXELS"),
    ],
    ids=["frames", "cut", "huge"],
)
def test_dicom_that_cannot_be_used(content, cause):
    with pytest.raises(InputError, match=cause):
        decode(content)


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
    dataset = by_patient_if_known(read_for_training(tmp_path, None, has_header=True))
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


def test_a_deep_tiff_in_which_zero_is_white():
    black = Image.fromarray(np.zeros((2, 2), np.uint16))
    assert decode(image_bytes(black, "TIFF", tiffinfo={262: 0})).getextrema() == (255, 255)
