"""ONNX graphs: read from their files, checked, traced into lazy tensors and run."""
