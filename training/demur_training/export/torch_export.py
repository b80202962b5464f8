"""Turn a torch module into an ONNX graph that takes any batch size."""

import gc
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from demur.base.errors import BundleError
from demur_training.export.graph import OPSET


@torch.no_grad()
def export_module(
    module: nn.Module,
    example: tuple[Tensor, ...],
    inputs: Sequence[str],
    outputs: Sequence[str],
    *,
    has_length: bool = False,
) -> onnx.ModelProto:
    """`example` needs two inputs or more, or the batch size is exported as a constant.

    With `has_length`, the second axis varies too.
    """
    axes = {0: "batch", 1: "length"} if has_length else {0: "batch"}
    try:
        with quiet(), _without_garbage_collection():
            program = torch.onnx.export(
                module,
                example,
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=[axes] * len(example),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise BundleError(f"torch cannot export this network to ONNX: {cause}") from error
    assert program is not None
    # The metadata holds stack traces, with paths of the machine that trained.
    ClearMetadataAndDocStringPass()(program.model)
    model: onnx.ModelProto = program.model_proto
    return model


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Tracing makes millions of small objects, and each collection walks all of torch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def quiet() -> Iterator[None]:
    """ONNX's tools warn of their own internals. The parity check is what counts."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
