"""The implementations that compute expected outputs, and the rule of agreement among them."""
