"""Cases as data: what to build and what to feed it. They name no toolchain."""
