"""Evolution strategies over a whole population at once."""
