"""Read and collate a whole batch in a few calls, where torch makes several for each sample."""
