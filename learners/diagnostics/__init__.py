"""Measurements of a learner."""
