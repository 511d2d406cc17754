"""Baselines: the failures that a project has accepted."""
