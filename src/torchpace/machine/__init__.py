"""What this machine offers. Modules that the probe imports use the standard library only."""
