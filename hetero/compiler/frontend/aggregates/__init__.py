"""Values with several parts: array views, vectors, records and lists."""
