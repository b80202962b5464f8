"""Follows the tutorial as written, but on a free port, and holds the manual to the code."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import demur
import demur_training
from running import ROOT, environment, server_process

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
# Each block of code, with the output that is shown below it.
STEPS = re.findall(r"```(sh|python)\n([^`]*)```\n(?:\n```text\n([^`]*)```)?", TUTORIAL)
NUMBER = r"(\d+(?:\.\d+)?)"


def check_shown(line, printed):
    """Whole numbers must be equal. Rates differ between machines, by up to a third."""
    parts = re.split(NUMBER, " ".join(line.split()))
    found = re.search(NUMBER.join(map(re.escape, parts[::2])), " ".join(printed.split()))
    assert found, f"{line!r} is not in:\n{printed}"
    for shown, after, real in zip(parts[1::2], parts[2::2], found.groups(), strict=True):
        is_rate = "." in shown or after.startswith("%")
        assert float(real) == pytest.approx(float(shown), rel=1 / 3 if is_rate else 0), line


def run(language, code, shown, folder, port=0):
    program = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
    result = subprocess.run(
        [*program, code.replace("localhost:8000", f"127.0.0.1:{port}")],
        cwd=folder,
        env=environment(PATH=PATH, DEMUR_PORT=str(port)),
        capture_output=True,
        text=True,
    )
    printed = result.stdout + result.stderr
    assert result.returncode == (2 if shown.startswith("error:") else 0), printed
    for line in shown.replace("...", "").splitlines():
        check_shown(line, printed)
    return result.stdout


def test_from_a_certificate_through_a_shift_to_a_second_model(tmp_path):
    port = 0
    with ExitStack() as stack:
        for language, code, shown in STEPS:
            if "demur serve" in code:
                serving = server_process("sh", "-ec", code, cwd=tmp_path, PATH=PATH)
                service = stack.enter_context(serving)
                port = service.base_url.port
            else:
                run(language, code, shown, tmp_path, port)
        served = service.get("/model").json()["model_version"]
        assert service.get("/policy").json()["effective"]["certified"]
    assert served == demur.Predictor(tmp_path / "model-2").model_version


def test_the_data_overwrites_no_other_file(tmp_path):
    (tmp_path / "september.csv").write_text("mine")
    run("sh", STEPS[0][1], "error: september.csv exists", tmp_path)
    assert (tmp_path / "september.csv").read_text() == "mine"


def test_one_page_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "python.md").read_text()))
    assert {*demur.__all__, *demur_training.__all__} <= listed
