"""Programs in everyday Python, with small matrices, windows and dataclasses."""
