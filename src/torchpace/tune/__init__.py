"""Trials, statistics and plans."""
