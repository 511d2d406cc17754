"""The kinds of case."""
