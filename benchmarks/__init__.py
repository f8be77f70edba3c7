"""Benchmarks beside stock PyTorch and the peers: `python -m benchmarks [NAME ...]`."""
