"""Small helpers that need no device."""
