"""Picklable units of work. This package does not import Ray."""
