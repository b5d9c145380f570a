"""One function for each kind of Python expression and statement."""
