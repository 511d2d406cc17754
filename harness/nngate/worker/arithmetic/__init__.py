"""Runs a graph of any format in NumPy: exactly, or with the rounding of a lower precision."""
