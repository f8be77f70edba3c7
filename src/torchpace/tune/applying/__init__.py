"""What applies a plan inside the job."""
