"""The reports of a run: its folder, JUnit XML, and the summary on the terminal."""
