"""Kernels for single layers of a network. They take and give tensors in stock layouts."""
