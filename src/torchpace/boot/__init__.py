"""How we get into a process and patch it. Standard library and torch only; runs on Python 3.8."""
