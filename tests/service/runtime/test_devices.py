import subprocess
import sys

import pytest

from demur import Predictor
from running import LOANS_BUNDLE, SAMPLES, demur
from synthetic import loans


def test_cuda_without_a_gpu_refuses_to_start():
    result = demur("serve", "--device", "cuda", "--port", "0", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 2
    assert result.stderr.startswith("error: cannot run on cuda: ")


def test_two_runtimes_are_refused(tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.0")
    result = demur("serve", "--port", "0", PYTHONPATH=str(tmp_path))
    assert result.returncode == 2
    assert "both installed" in result.stderr


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    script = (
        "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY');"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'onnxruntime'"
        " and print(os.environ.get('ORT_DISABLE_TELEMETRY')));"
        "import demur"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("bundle", "inputs"), [(None, sorted(SAMPLES.glob("*.png"))), (LOANS_BUNDLE, loans(64))]
)
def test_the_gpu_agrees_with_the_cpu(bundle, inputs):
    on_gpu, on_cpu = Predictor(bundle, device="cuda"), Predictor(bundle, device="cpu")
    assert on_gpu.model.device.name == "cuda"
    for ours, expected in zip(on_gpu.predict(inputs), on_cpu.predict(inputs), strict=True):
        assert ours.u_score == pytest.approx(expected.u_score, abs=1e-4)
        assert ours.mc_variance == pytest.approx(expected.mc_variance, abs=1e-4)
