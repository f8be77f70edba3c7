"""One module per finding: its docstring is its page, `check` its test."""
