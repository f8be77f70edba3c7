"""The one mechanism that installs speed-ups, falls back from them and reports on them."""
