"""File formats: archives, images and tables."""
