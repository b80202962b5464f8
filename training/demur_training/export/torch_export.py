"""Turn a torch module into an ONNX graph that takes any batch size."""

import gc
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from demur.base.errors import BundleError
from demur_training.export.graph import OPSET

_LARGE_TABLE = 1_000_000


@torch.no_grad()
def export_module(
    module: nn.Module,
    example: tuple[Tensor, ...],
    inputs: Sequence[str],
    outputs: Sequence[str],
    *,
    has_length: bool = False,
    tables: dict[str, NDArray[np.float16]] | None = None,
) -> onnx.ModelProto:
    """`example` needs two inputs or more, or the batch size is exported as a constant.

    With `has_length`, the second axis varies too. `tables` receives any large table of embeddings.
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
    if tables is not None:
        tables |= _detach_tables(program.model.graph)
    model: onnx.ModelProto = program.model_proto
    return model


def _detach_tables(graph: onnx_ir.Graph) -> dict[str, NDArray[np.float16]]:
    """Make each an input, in half precision: it can be most of a model, and is only looked up."""
    tables = {}
    for name, table in list(graph.initializers.items()):
        readers, content = table.consumers(), table.const_value
        if (
            content is not None
            and content.size >= _LARGE_TABLE
            and [r.op_type for r in readers] == ["Gather"]
        ):
            tables[name] = content.numpy().astype(np.float16)
            graph.inputs.append(graph.initializers.pop(name))
            table.const_value, table.dtype = None, onnx_ir.DataType.FLOAT16
            lookup = onnx_ir.node("Gather", readers[0].inputs, readers[0].attributes)
            widen = onnx_ir.node("Cast", lookup.outputs, {"to": onnx.TensorProto.FLOAT})
            onnx_ir.convenience.replace_nodes_and_values(
                graph, readers[0], readers, [lookup, widen], readers[0].outputs, widen.outputs
            )
    return tables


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
