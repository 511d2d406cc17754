"""Runners, which put one model through one toolchain, on this host or on a board."""
