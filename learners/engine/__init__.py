"""Runs a learner on a device."""
