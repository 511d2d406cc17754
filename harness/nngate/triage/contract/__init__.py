"""Checks an adapter or a command against what nngate expects of one."""
