"""The on-disk format of what the probe saw."""
