"""Capture inside the user's process. Standard library and torch only; runs on Python 3.8."""
