import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from demur import DeviceError, Predictor
from demur.base.machine import usable_cpus
from demur.runtime import devices
from demur.runtime.devices import open_sessions
from demur.runtime.loader import check_agreement
from demur.runtime.model import PADDED_SIZES, SCORE_TENSORS, BoundGraphs, Model
from running import DEMUR, LOANS_BUNDLE, SAMPLES, demur, environment
from synthetic import loans


def test_cuda_without_a_gpu_refuses_to_start():
    result = demur("serve", "--device", "cuda", "--port", "0", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 2
    assert result.stderr.startswith("error: cannot run on cuda: ")


@pytest.mark.parametrize(("card", "is_refused"), [((10, 0), True), ((7, 0), True), ((9, 0), False)])
def test_a_card_that_onnx_runtime_has_no_code_for_is_named(monkeypatch, card, is_refused):
    driver = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDriverGetVersion=lambda out: out.__setitem__(0, 13_000),
        cuDeviceGetAttribute=lambda out, attribute, _: out.__setitem__(0, card[attribute - 75]),
    )
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda _: driver)
    monkeypatch.setattr(devices.ort, "__version__", "1.32.0")
    monkeypatch.setattr(devices.ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(devices.ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    device, _ = open_sessions([], "auto", None)
    assert device.name == ("cpu" if is_refused else "cuda")
    assert (f"compute capability {card[0]}.0" in device.reason) == is_refused


def test_two_runtimes_are_refused(tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.0")
    command, variables = [*DEMUR, "serve", "--port", "0"], environment(PYTHONPATH=str(tmp_path))
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=900)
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


@pytest.fixture
def bound():
    """The GPU's way of running, on the CPU, beside the plain way."""
    predictor = Predictor(LOANS_BUNDLE, device="cpu")
    graphs = (predictor.bundle.classifier, predictor.bundle.u_scorer)
    model = Model(*graphs, predictor.schema, "cpu")
    model.graphs = BoundGraphs(open_sessions(graphs, "cpu", None)[1], "cpu", SCORE_TENSORS)
    return model, predictor


@pytest.mark.parametrize("count", [1, 3, 17, 64, 70])
def test_padding_and_binding_change_no_score(bound, count):
    model, predictor = bound
    inputs = [predictor.try_encode(row) for row in loans(count)]
    ours, expected = model.score(inputs).arrays(), predictor.score(inputs).arrays()
    for name, array in expected.items():
        assert ours[name] == pytest.approx(array, abs=1e-5)


@pytest.mark.parametrize("output", ["u_score", "novelty"])
def test_the_start_up_check_runs_every_size_and_notices_a_drift(bound, output):
    (model, predictor), sizes = bound, []
    run = model.graphs.run

    def drifting(batch):
        sizes.append(len(batch["input"]))
        tensors = run(batch)
        return tensors | {output: tensors[output] + drift}

    model.graphs.run, drift = drifting, 0
    check_agreement(model, predictor.model, predictor.model.samples)
    assert tuple(sizes) == PADDED_SIZES
    assert any(np.isnan(sample.tensor).any() for sample in predictor.model.samples)
    drift = 0.05
    with pytest.raises(DeviceError, match="differ from the CPU's"):
        check_agreement(model, predictor.model, predictor.model.samples)


@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "50000 100000"}, True),
        ({"cpu.max": "max 100000"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, False),
    ],
)
def test_threads_follow_the_containers_quota(tmp_path, files, is_limited):
    unlimited = usable_cpus(tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cpus(tmp_path) == (1 if is_limited else unlimited)


def test_an_old_driver_is_named_as_the_cause(monkeypatch):
    def give_version(pointer):
        pointer.contents.value = 12_080

    driver = SimpleNamespace(cuInit=lambda _: 0, cuDriverGetVersion=give_version)
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda _: driver)
    monkeypatch.setattr(devices.ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert "upgrade the driver to 580" in Predictor(LOANS_BUNDLE).model.device.reason
