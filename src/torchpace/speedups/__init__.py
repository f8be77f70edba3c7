"""One module per speed-up: its docstring is its page, and `EXACTNESS` its class."""
