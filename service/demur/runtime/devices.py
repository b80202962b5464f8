"""Open ONNX Runtime sessions on the device that was asked for, or say why that fails."""

import ctypes
import importlib.metadata
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Literal, get_args

import onnxruntime as ort

from demur.base.errors import DeviceError
from demur.base.machine import usable_cpus

DeviceName = Literal["auto", "cpu", "cuda"]

_CUDA = "CUDAExecutionProvider"
_CUDA_VERSION = 13_000
# The compute capabilities that each release has code for. It holds no PTX for any other.
_CARDS = {"1.32": ("7.5", "8.0", "8.6", "8.9", "9.0", "12.0")}
_CAPABILITY_ATTRIBUTES = (75, 76)  # The driver's numbers for the major and the minor version.
_CUDA_OPTIONS = {
    "use_tf32": "0",  # TF32 moves scores away from those that the thresholds came from.
    "cudnn_conv_algo_search": "HEURISTIC",  # The default searches anew for each batch size.
}


@dataclass(frozen=True)
class Device:
    """Where the model runs, and why."""

    name: Literal["cpu", "cuda"]
    reason: str


def check_device_name(requested: str) -> None:
    if requested not in get_args(DeviceName):
        raise DeviceError(f"device must be auto, cpu or cuda, not {requested!r}")


def open_sessions(
    graphs: Sequence[bytes], requested: DeviceName, threads: int | None
) -> tuple[Device, list[ort.InferenceSession]]:
    check_device_name(requested)
    reason = "as requested"
    if requested != "cpu":
        _check_one_runtime()
        try:
            sessions = _open_on_cuda(graphs, threads)
        except DeviceError as error:
            if requested == "cuda":
                raise DeviceError(f"cannot run on cuda: {error}") from error
            reason = str(error)
        else:
            return Device("cuda", reason if requested == "cuda" else "a GPU was found"), sessions
    return Device("cpu", reason), [
        _open(graph, "CPUExecutionProvider", threads) for graph in graphs
    ]


def _open(
    graph: bytes, provider: str | tuple[str, dict[str, str]], threads: int | None
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or usable_cpus()
    # Spinning threads would take the cores from request handling and decoding.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    # With fallback on, a GPU failure moves the session to the CPU in silence.
    return ort.InferenceSession(graph, options, providers=[provider], enable_fallback=False)


def _open_on_cuda(graphs: Sequence[bytes], threads: int | None) -> list[ort.InferenceSession]:
    if _CUDA not in ort.get_available_providers():
        raise DeviceError("this build of ONNX Runtime has no CUDA support")
    _check_driver()
    advice = "install Demur's cuda extra for CUDA and cuDNN"
    try:
        # It prints what it cannot load, and stdout is for results.
        with redirect_stdout(sys.stderr):
            ort.preload_dlls()
        sessions = [_open(graph, (_CUDA, _CUDA_OPTIONS), threads) for graph in graphs]
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise DeviceError(f"ONNX Runtime could not start CUDA ({error}); {advice}") from error
    if any(session.get_providers()[0] != _CUDA for session in sessions):
        raise DeviceError(f"ONNX Runtime could not load its CUDA libraries; {advice}")
    return sessions


def _check_driver() -> None:
    """Ask the driver itself: ONNX Runtime lists CUDA as available even without a GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise DeviceError("no NVIDIA driver is installed") from error
    status = driver.cuInit(0)
    if status:
        raise DeviceError(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    if version.value < _CUDA_VERSION:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {version.value // 1000}, and ONNX Runtime needs 13; "
            "upgrade the driver to 580 or later"
        )
    major, minor = ctypes.c_int(), ctypes.c_int()
    for part, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.pointer(part), attribute, 0)
    capability, release = f"{major.value}.{minor.value}", ort.__version__.rpartition(".")[0]
    if release in _CARDS and capability not in _CARDS[release]:
        raise DeviceError(
            f"this card has compute capability {capability}, and ONNX Runtime {release} has code "
            f"only for {', '.join(_CARDS[release])}; use another card or the CPU"
        )


def _check_one_runtime() -> None:
    try:
        importlib.metadata.distribution("onnxruntime")
        importlib.metadata.distribution("onnxruntime-gpu")
    except importlib.metadata.PackageNotFoundError:
        return
    raise DeviceError(
        "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files; "
        "uninstall both, then install onnxruntime-gpu alone"
    )
