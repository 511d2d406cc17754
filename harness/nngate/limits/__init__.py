"""Finds the limits of a model in a low precision, from other runs of the same graph.

A quantised graph is held against its exact result. A float graph that the toolchain takes to int8
or fp16 is held against a control, and so is one that has half types of its own.
"""
