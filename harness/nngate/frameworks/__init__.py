"""The host's side of each framework."""
