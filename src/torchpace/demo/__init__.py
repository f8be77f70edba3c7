"""The script that `torchpace demo` copies out and runs."""
