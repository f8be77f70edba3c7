"""What runs in the user's processes during a trial of `tune`. Standard library and torch only."""
