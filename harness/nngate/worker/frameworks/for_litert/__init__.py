"""Reads, writes and computes .tflite files without an interpreter."""
