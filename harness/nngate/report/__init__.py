"""What a run leaves behind: its folder, JUnit XML, and the summary on the terminal."""
