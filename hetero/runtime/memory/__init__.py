"""Arrays in device memory, and pinned memory on the host."""
