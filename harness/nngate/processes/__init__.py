"""Where things run: supervised processes, and the workers that stand on them."""
