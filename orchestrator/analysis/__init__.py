"""Statistics computed from stored runs. This package writes no files."""
