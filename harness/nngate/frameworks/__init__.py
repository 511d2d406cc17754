"""The host's side of the frameworks. Each has a module of its name, with a `FRAMEWORK`."""
