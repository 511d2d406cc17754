"""One adapter per framework, to build, inspect and evaluate models."""
