"""IR to IR rewrites."""
