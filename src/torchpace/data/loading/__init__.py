"""The parts of `torchpace.DataLoader`."""
