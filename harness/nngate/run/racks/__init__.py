"""Keeps boards and workers busy: the members of a pool, and the next test while one runs."""
