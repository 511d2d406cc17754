"""Op cases and patterns."""
