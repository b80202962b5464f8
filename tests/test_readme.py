"""Runs the README's commands as written, but on a free port and with this environment."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import timm

from demur_training.learners.neural.image.backbones import DEFAULT_BACKBONE
from running import ROOT, environment, server_process
from synthetic import write_shapes

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", README.partition("\n## Results")[0], re.DOTALL)
COMMANDS = [line.partition(" # ")[0].strip() for block in BLOCKS for line in block.splitlines()]
TOUR, OWN_DATA = (
    COMMANDS[: COMMANDS.index("make install")],
    COMMANDS[COMMANDS.index("make install") :],
)

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="the README's commands need curl")


@pytest.fixture
def checkout(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "models"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv").mkdir()
    for name in ("bin", "lib", "lib64", "pyvenv.cfg"):
        (tmp_path / ".venv" / name).symlink_to(Path(sys.prefix, name))
    for stamp in ("serving", "training"):
        (tmp_path / ".venv" / f"{stamp}.stamp").touch()
    return tmp_path


def shell(command, checkout):
    result = subprocess.run(
        ["sh", "-c", command], cwd=checkout, capture_output=True, text=True, env=environment()
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_an_answer_an_abstention_and_a_change_of_coverage(checkout):
    serve, *calls = TOUR
    # Under `make test`, its arguments would reach the inner make.
    with server_process("sh", "-c", serve, cwd=checkout, MAKEFLAGS="", ARGS="") as client:
        address = f"127.0.0.1:{client.base_url.port}"
        answer, abstention, policy, second_try = (
            json.loads(shell(call.replace("localhost:8000", address), checkout)) for call in calls
        )
    assert answer["prediction"] == "sneaker"
    assert (abstention["prediction"], abstention["reason"]) == (None, "uncertain")
    assert policy["policy"] == {"coverage": 0.95}
    assert second_try["prediction"] == "shirt"


def test_a_table_of_ones_own(checkout):
    for command in OWN_DATA:
        shell(command, checkout)
    truth = pd.read_csv(checkout / "december.csv")["arrival"]
    answers = pd.read_csv(checkout / "decisions.csv")["prediction"].dropna()
    assert 0.5 < len(answers) / len(truth) < 1
    assert (answers == truth[answers.index]).mean() > 0.8  # Winter is harder.


def test_photos_of_ones_own(checkout):
    try:
        timm.create_model(DEFAULT_BACKBONE, pretrained=True)
    except Exception as error:
        pytest.skip(f"the backbone's weights cannot be downloaded: {error}")
    write_shapes(checkout / "photos", each=40)
    printed = shell(".venv/bin/demur train photos/ --out photo-model", checkout)
    assert "accuracy is 100.00%" in printed
