"""Stateless tensor functions that methods share."""
