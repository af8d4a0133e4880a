"""From a sweep file to grid cells and the data that they need."""
