"""Models that are written with the graph builder."""
