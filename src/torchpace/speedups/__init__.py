"""What `run` turns on: one module each, which calls `register`. Its docstring is its page."""
