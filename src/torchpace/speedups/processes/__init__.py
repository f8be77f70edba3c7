"""Which processes of a job run side by side: what `thread-budget` and `placement` go by."""
