"""One trial as a function of a specification, data and a seed."""
