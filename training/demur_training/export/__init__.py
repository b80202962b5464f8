"""From torch modules to ONNX graphs that are shown to compute the same."""

from demur_training.export.onnx_graphs import export_graphs
from demur_training.export.parity import check_parity

__all__ = ["check_parity", "export_graphs"]
