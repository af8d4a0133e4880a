"""Runs jobs on Ray."""
