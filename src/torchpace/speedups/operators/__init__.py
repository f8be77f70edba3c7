"""What the speed-ups of single operators share, and how each decides whether to act."""
