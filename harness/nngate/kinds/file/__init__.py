"""Users' model files."""
