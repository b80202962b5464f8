import errno
import json
import os
import shutil

import pytest

from demur import BundleError, Predictor
from demur.bundle import default_bundle_path, read_bundle, write_bundle
from running import LOANS_BUNDLE, STORED


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(LOANS_BUNDLE, tmp_path / "copy")


@pytest.mark.parametrize("name", ["loans", "shapes"])
@pytest.mark.parametrize("stored", [STORED, STORED.with_name("bundle-format-2")], ids=["1", "2"])
def test_bundles_of_each_format_decide_as_they_did_when_stored(stored, name):
    cases = json.loads((stored / f"{name}.json").read_text())
    inputs = [case.get("features") or stored / case["image"] for case in cases]
    for case, decision in zip(cases, Predictor(stored / name).predict(inputs), strict=True):
        for field, expected in case["decision"].items():
            assert getattr(decision, field) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["loans", "shapes"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_bundle_is_written_in_the_oldest_format_that_holds_it(version, name, tmp_path):
    source = STORED.with_name(f"bundle-format-{version}") / name
    write_bundle(read_bundle(source), tmp_path / "new", lambda _: "")
    text = (tmp_path / "new" / "manifest.json").read_text()
    assert json.loads(text)["format_version"] == version
    assert any(field in text for field in ("framing", "dtype", "exact")) == (version == 2)
    assert read_bundle(tmp_path / "new").manifest == read_bundle(source).manifest


@pytest.mark.parametrize("name", sorted(path.name for path in LOANS_BUNDLE.iterdir()))
def test_a_truncated_or_absent_file_is_refused_by_name(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-10])
    with pytest.raises(BundleError, match=name):
        read_bundle(copy)
    (copy / name).unlink()
    with pytest.raises(BundleError, match=name):
        read_bundle(copy)


@pytest.mark.parametrize(
    ("edit", "message"),
    [({"classes": ["repaid", "late", "defaulted"]}, "edited"), ({"format_version": 3}, "newer")],
)
def test_an_edited_or_newer_manifest_is_refused(copy, edit, message):
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | edit))
    with pytest.raises(BundleError, match=message):
        read_bundle(copy)


def test_a_bundle_of_symlinks_loads(tmp_path):
    (tmp_path / "links").mkdir()
    for path in LOANS_BUNDLE.iterdir():
        (tmp_path / "links" / path.name).symlink_to(path)
    (tmp_path / "current").symlink_to("links")
    assert read_bundle(tmp_path / "current").version == read_bundle(LOANS_BUNDLE).version


def test_an_existing_folder_is_left_as_it_is(copy):
    with pytest.raises(BundleError, match="already exists"):
        write_bundle(read_bundle(STORED / "shapes"), copy, lambda _: "")
    assert read_bundle(copy).version == read_bundle(LOANS_BUNDLE).version


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(BundleError, match="No space"):
        write_bundle(read_bundle(LOANS_BUNDLE), tmp_path / "new", lambda _: "")
    assert not list(tmp_path.iterdir())


def test_the_default_bundle_is_small_and_accurate():
    folder = default_bundle_path()
    assert sum(path.stat().st_size for path in folder.iterdir()) < 2_000_000
    assert read_bundle(folder).calibration.wrong.mean() < 0.09
