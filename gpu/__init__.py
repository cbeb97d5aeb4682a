"""The compiler and runtime: lazy tensors in, WGSL dispatches out. Nothing here knows ONNX."""
