"""Generates ONNX graphs from the op cases and the patterns."""
