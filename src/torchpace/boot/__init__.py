"""How we get into a Python process. Standard library only; runs on Python 3.8."""
