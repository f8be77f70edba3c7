"""Feeding a model: the loader, batched transforms and packed datasets."""
