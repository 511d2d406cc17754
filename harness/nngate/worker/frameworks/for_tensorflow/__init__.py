"""Helper modules of the TensorFlow framework adapter."""
