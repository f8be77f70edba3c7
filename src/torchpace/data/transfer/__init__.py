"""Send a dataset of many tensors to other processes as a few blocks of shared memory."""
