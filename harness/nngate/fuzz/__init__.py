"""A run of `nngate fuzz`: the search, and its findings by cause."""
