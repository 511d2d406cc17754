"""One case through the stages: build, convert, load, run, compare."""
