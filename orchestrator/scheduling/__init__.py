"""Submits jobs and records their results."""
