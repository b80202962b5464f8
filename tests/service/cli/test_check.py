import numpy as np
from PIL import Image

from running import demur
from synthetic import loans, shape, write_csv, write_shapes


def test_clean_data_passes(tmp_path):
    result = demur("check", write_shapes(tmp_path, each=20))
    assert (result.returncode, result.stdout) == (0, f"{tmp_path}: 40 images\nNo problem found.\n")


def test_images_are_compared_by_their_pixels(tmp_path):
    train, test = write_shapes(tmp_path / "train", 20), write_shapes(tmp_path / "test", 2, seed=1)
    Image.open(train / "disc/000.png").save(train / "cross/again.bmp")
    # Large enough to be decoded at a reduced size.
    shape("disc", np.random.default_rng(0), 900).save(train / "disc/scan.jpg")
    Image.open(train / "disc/scan.jpg").save(test / "disc/renamed.png")
    (train / "disc/forged\nerror: \x1b[2J.png").write_bytes(b"")

    result = demur("check", tmp_path)
    report = result.stdout.replace(f"{tmp_path}/", "")
    assert result.returncode == 0
    assert "Duplicate inputs: 1, such as train/cross/again.bmp and train/disc/000.png" in report
    assert "labels: 1, such as train/cross/again.bmp ('cross') and train/disc/000.png" in report
    assert "1 of the 42 inputs of train are also in test" in report
    assert "train/disc/scan.jpg is test/disc/renamed.png" in report
    assert r"Cannot read train/disc/forged\nerror: \x1b[2J.png: image: it is empty" in report


def test_tables_overlap_whatever_their_ids_and_dialects(tmp_path):
    rows = loans(300)
    part = write_csv(tmp_path / "part.csv", [row | {"id": row["id"] + 900} for row in rows[:50]])
    whole = write_csv(tmp_path / "whole.csv", rows, delimiter=";")
    result = demur("check", part, "--against", whole)
    assert "Overlap: 50 of the 50 inputs" in result.stdout
    assert "Labels were not checked" in result.stdout


def test_every_finding_is_printed_before_a_leak_stops_it(tmp_path):
    rows = [row | {"result": row["outcome"]} for row in loans(300)]
    rows[0]["outcome"], rows[1]["outcome"] = "written off", None
    result = demur("check", write_csv(tmp_path / "t.csv", rows), "--target", "outcome")
    assert result.returncode == 2
    assert "'id': it looks like a row id" in result.stdout
    assert (
        "too small to calibrate, with under 20 independent cases: 'written off' (1)"
        in result.stdout
    )
    assert "'result' alone predicts the target in 99.7% of rows" in result.stdout
    assert "Skipped 1 inputs without a label" in result.stderr
    assert "--drop result" in result.stderr
