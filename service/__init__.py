"""ONNX and serving: operators, graphs, models and the device pool. Nothing here knows HTTP."""
