"""Pure functions from a Trace to its figures. Times in results are microseconds."""
