"""From a Python function to source code for each backend."""
