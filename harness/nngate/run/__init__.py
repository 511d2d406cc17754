"""A run: plan the tests, execute them, judge them and record the results."""
