"""`nngate history`: many runs over time."""
