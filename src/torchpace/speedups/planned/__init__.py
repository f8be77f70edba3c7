"""Supporting code of the speed-ups that only a plan turns on."""
