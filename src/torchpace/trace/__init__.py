"""torch.profiler JSON as columns, and interval arithmetic."""
