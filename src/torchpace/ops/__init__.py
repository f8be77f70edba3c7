"""Compiled code, written in Python for numba."""
