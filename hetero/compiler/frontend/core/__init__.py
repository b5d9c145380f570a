"""The state of a translation, and the values that Python expressions stand for."""
