"""Targets, heads and losses. Each module registers a `Task`."""
