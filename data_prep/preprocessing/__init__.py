"""From decoded images to memory-mapped arrays."""
