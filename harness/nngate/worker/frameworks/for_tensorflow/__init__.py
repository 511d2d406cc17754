"""The parts of TensorFlow's worker."""
