"""What runs in the user's processes during a trial of `tune`. It needs only torch."""
