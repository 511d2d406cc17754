"""Code that runs in another interpreter, with Python 3.7+, NumPy and the vendor's package."""
