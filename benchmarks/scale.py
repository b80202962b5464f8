"""Time `train` and `predict`, and take their peak memory, on data and on ten times as much."""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.printing import print_table
from demur.data import Dataset, read_for_training
from demur.inputs.table.cells import is_number

_TIMES = 10


def enlarge(data: Dataset, folder: Path) -> Path:
    """Write altered copies, since training counts a block that recurs once."""
    random = np.random.default_rng(0)
    copies = [(copy, row) for copy in range(_TIMES) for row in range(len(data))]
    if not data.columns:
        for copy, row in copies:
            (place := folder / "images" / str(data.labels[row])).mkdir(parents=True, exist_ok=True)
            Image.open(data.ids[row]).convert("RGB").rotate(copy).save(place / f"{row}-{copy}.jpg")
        return folder / "images"
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*data.columns, data.target])
        for _, row in copies:
            cells = (column[row] for column in data.columns.values())
            moved = (
                f"{float(c) + random.normal(0, 0.2):.2f}" if is_number(str(c)) else c for c in cells
            )
            writer.writerow([*moved, data.labels[row]])
    return folder / "table.csv"


def run(*arguments: str | Path) -> tuple[str, str]:
    with subprocess.Popen(
        [sys.executable, "-m", "demur", *arguments], stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.0f}", f"{usage.ru_maxrss * 1024 / 1e6:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of class folders, or a table")
    parser.add_argument("--target")
    options = parser.parse_args()
    data = read_for_training(options.data, options.target, has_header=True)
    target, rows = ["--target", options.target] if options.target else [], []
    with tempfile.TemporaryDirectory() as folder:
        for times, path in ((1, options.data), (_TIMES, enlarge(data, Path(folder)))):
            bundle = Path(folder, f"bundle-{times}")
            training = run("train", path, "--out", bundle, *target)
            rows.append((f"{times * len(data):,}", *training, *run("predict", bundle, path)))
    print_table(("inputs", "train CPU s", "train MB", "predict CPU s", "predict MB"), rows)


if __name__ == "__main__":
    main()
