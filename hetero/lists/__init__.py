"""Results of unknown number."""
