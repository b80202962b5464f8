"""The guide to notebooks, run as it is written."""

import re
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.datasets import load_digits

from demur import Predictor
from running import ROOT, environment, ray_on_loopback

GUIDE = (ROOT / "docs" / "notebook.md").read_text()
START_RAY = """
import demur, ray
ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=10**8)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def outputs(folder):
    cells = [
        nbformat.v4.new_code_cell(code) for code in re.findall(r"(?s)```python\n(.*?)```", GUIDE)
    ]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    return [cell.outputs for cell in notebook.cells]


def shown(outputs, media_type):
    return [each.data[media_type] for each in outputs if media_type in each.get("data", ())]


def test_it_goes_from_a_frame_to_a_certified_policy_and_a_plot(outputs):
    training, evaluation, plot, decisions = outputs
    bars = shown(training, "text/html")
    assert bars
    assert not any(bars)  # Each was cleared at its end.
    coverage, verdict = evaluation[0].text.split(maxsplit=1)
    assert float(coverage) > 0.7
    assert re.match(r"The error is [0-4]\.\d%.* The limit is 5%", verdict)
    assert "How often are the answers wrong?" in shown(evaluation, "text/html")[0]
    assert shown(plot, "image/png")
    assert "397 rows" in shown(decisions, "text/plain")[0]


@pytest.mark.usefixtures("outputs")
def test_ray_data_scores_parquet_as_one_process_does(folder):
    cases = load_digits(as_frame=True).data
    cases.to_parquet(folder / "cases.parquet")
    [code] = re.findall(r"(?s)```py\n(.*?)```", GUIDE)
    variables = environment(**ray_on_loopback(folder))
    subprocess.run(
        [sys.executable, "-c", START_RAY + code], cwd=folder, env=variables, check=True, timeout=900
    )
    found = pd.read_parquet(folder / "decisions")
    expected = Predictor(folder / "digit-model", policy={"max_error": 0.05}).predict_frame(
        found[cases.columns]
    )
    assert len(found) == len(cases)
    assert found["prediction"].fillna("").tolist() == expected["prediction"].fillna("").tolist()
