"""Convolutions and their gradients. `overrides` is the way in, and `choice` picks an algorithm."""
