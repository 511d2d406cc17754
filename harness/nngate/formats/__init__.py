"""The formats of model files. Each module with a `FORMAT` defines one."""
