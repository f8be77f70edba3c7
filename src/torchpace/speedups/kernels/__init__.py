"""Machine code that `allocator` and `lasting-threads` put behind calls to the C library."""
