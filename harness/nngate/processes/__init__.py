"""Supervised processes, and the workers that run in them."""
