import importlib

from running import ROOT
from synthetic import local_backbone, write_csv, write_shapes


def test_another_data_set_as_folders_and_lists_and_a_second_run_repeats_nothing(
    tmp_path, monkeypatch, capsys, caplog
):
    for seed, part in enumerate(("train", "checked", "test")):
        write_shapes(tmp_path / part, each=20, seed=seed)
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("train/*/*"))
    rows = [{"path": path, "label": path.parent.name} for path in files]
    write_csv(tmp_path / "noisy.csv", [row | {"label": "disc"} for row in rows[:4]] + rows[4:])
    command = [str(tmp_path), str(tmp_path / "work"), "--epochs", "15"]
    command += ["--train", "noisy.csv", "--test", "test", "--validation", "checked"]
    command += ["--true-labels", "train", "--tables", "noise", "--seeds", "1"]
    command += ["--backbone", local_backbone(tmp_path, "test_resnet")]
    monkeypatch.syspath_prepend(ROOT)
    main = importlib.import_module("benchmarks.paper.__main__").main

    def run():
        caplog.clear()
        main(command)
        return capsys.readouterr().out, "Running" in caplog.text

    (table, has_run), second = run(), run()
    cells = {row[1].strip(): row[2:] for line in table.splitlines() if (row := line.split("|"))[1:]}
    assert float(cells["`revar`"][0]) > 80
    assert float(cells["test"][1]) == 10  # The share of wrong labels.
    assert has_run
    assert second == (table, False)
