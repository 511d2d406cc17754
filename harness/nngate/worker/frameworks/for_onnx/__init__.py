"""The parts of ONNX's worker."""
