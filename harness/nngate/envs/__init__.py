"""Pinned environments, made with uv on first use."""
