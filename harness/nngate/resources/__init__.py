"""What a process holds during a run: scratch folders, workers and boards."""
