"""Helper modules of the ONNX framework adapter."""
