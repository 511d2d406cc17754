"""All that runs in another interpreter: Python 3.7 or later, NumPy and the vendor's package."""
