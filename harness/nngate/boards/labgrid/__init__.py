"""Boards that labgrid hands out."""
