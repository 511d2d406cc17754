"""`nngate triage`: from the failures of a run to a ticket for each cause."""
