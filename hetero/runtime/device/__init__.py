"""A device, its streams and its memory pool."""
