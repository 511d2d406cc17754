"""Judging: outputs against goldens, results against baselines, and the run as a whole."""
