import subprocess
import sys

from running import ROOT, environment
from synthetic import local_backbone, write_csv, write_shapes


def test_another_data_set_as_folders_and_lists_and_a_second_run_repeats_nothing(tmp_path):
    for seed, part in enumerate(("train", "checked", "test")):
        write_shapes(tmp_path / part, each=20, seed=seed)
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("train/*/*"))
    rows = [{"path": path, "label": path.parent.name} for path in files]
    write_csv(tmp_path / "noisy.csv", [row | {"label": "disc"} for row in rows[:4]] + rows[4:])
    command = [sys.executable, "-m", "benchmarks.paper", tmp_path, tmp_path / "work"]
    command += ["--train", "noisy.csv", "--test", "test", "--validation", "checked"]
    command += ["--true-labels", "train", "--tables", "noise", "--seeds", "1"]
    command += ["--backbone", local_backbone(tmp_path, "test_resnet")]

    def run():
        return subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)

    first, second = run(), run()
    assert first.returncode == 0, first.stderr
    cells = {
        row[1].strip(): row[2:]
        for line in first.stdout.splitlines()
        if (row := line.split("|"))[1:]
    }
    assert float(cells["`revar`"][0]) > 80
    assert float(cells["test"][1]) == 10  # The share of wrong labels.
    assert "Running" in first.stderr
    assert (second.stdout, "Running" in second.stderr) == (first.stdout, False)
