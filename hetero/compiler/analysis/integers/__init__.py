"""Range analysis: what is known about each integer in a kernel."""
