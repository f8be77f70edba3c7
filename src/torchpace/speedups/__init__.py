"""One module per speed-up: its docstring is its page, `EXACTNESS` its class, `install` its start."""
