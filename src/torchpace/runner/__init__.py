"""Start, watch and stop a command."""
