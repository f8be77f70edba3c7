"""How many processes of a job run side by side: what `thread-budget` goes by."""
