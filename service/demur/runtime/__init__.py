"""Run the graphs: devices, ONNX Runtime sessions and the batcher."""
