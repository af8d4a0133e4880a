"""Builds the tables, figures and HTML page of a report from stored runs."""
