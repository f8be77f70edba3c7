"""Text, JSON and HTML. Nothing here computes a figure."""
