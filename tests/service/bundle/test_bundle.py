import errno
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from demur import BundleError, Policy, Predictor
from demur.bundle import Quantised, default_bundle_path, read_bundle, write_bundle
from demur.inputs import TableSchema
from running import LOANS_BUNDLE, STORED


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(LOANS_BUNDLE, tmp_path / "copy")


FORMATS = [(1, "loans"), (1, "shapes"), (2, "loans"), (2, "shapes"), (3, "fraud"), (3, "shapes")]
FORMATS += [(3, "tickets"), (4, "loans"), (4, "tickets")]


@pytest.mark.parametrize(("version", "name"), FORMATS)
def test_bundles_of_each_format_decide_as_they_did_when_stored(version, name):
    stored = STORED.with_name(f"bundle-format-{version}")
    cases = json.loads((stored / f"{name}.json").read_text())
    inputs = [case.get("features") or stored / case["image"] for case in cases]
    predictor = Predictor(stored / name, device="cpu")
    for case, source in zip(cases, inputs, strict=True):
        predictor.policy = Policy(**case.get("policy", {"coverage": 0.8}))
        [decision] = predictor.predict([source])
        for field, expected in case["decision"].items():
            assert getattr(decision, field) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("version", "name"), FORMATS)
def test_a_stored_bundle_is_written_again_whole(version, name, tmp_path):
    source = STORED.with_name(f"bundle-format-{version}") / name
    write_bundle(read_bundle(source), tmp_path / "new", lambda _: "")
    assert json.loads((tmp_path / "new" / "manifest.json").read_text())["format_version"] == 4
    old, new = (read_bundle(each).calibration for each in (source, tmp_path / "new"))
    np.testing.assert_equal(new.arrays(), old.arrays())
    assert new.knows_best_alone == (version < 3 and new.probabilities.shape[1] > 2)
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
    [({"classes": ["repaid", "late", "defaulted"]}, "edited"), ({"format_version": 99}, "newer")],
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
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    assert sizes.pop("calibration.npz") < 420_000  # 6,000 cases, with ten probabilities each.
    assert sum(sizes.values()) < 1_750_000
    assert not read_bundle(folder).calibration.knows_best_alone
    assert read_bundle(folder).calibration.wrong.mean() < 0.09


def test_a_cpu_runs_the_quantised_graph_with_its_own_calibration(tmp_path):
    bundle = read_bundle(LOANS_BUNDLE)
    quantised = Quantised(bundle.classifier + b"2\x01!", bundle.calibration.select(slice(50)))
    write_bundle(replace(bundle, quantised=quantised), tmp_path / "both", str)
    assert len(read_bundle(tmp_path / "both").calibration) == len(bundle.calibration)
    served = Predictor(tmp_path / "both", device="cpu").bundle
    assert (served.classifier, len(served.calibration)) == (quantised.classifier, 50)


def test_a_schemas_own_files_are_stored_verified_and_handed_back(tmp_path, monkeypatch):
    def with_files(schema, files):
        return schema.model_copy(update={"target": files["words.txt"].decode()})

    bundle = read_bundle(LOANS_BUNDLE)
    monkeypatch.setattr(TableSchema, "files", lambda _: {"words.txt": b"hello"})
    monkeypatch.setattr(TableSchema, "with_files", with_files)
    write_bundle(bundle, tmp_path / "copy", str)
    assert read_bundle(tmp_path / "copy").manifest.input.target == "hello"
    (tmp_path / "copy/words.txt").write_text("edited")
    with pytest.raises(BundleError, match="checksum"):
        read_bundle(tmp_path / "copy")
