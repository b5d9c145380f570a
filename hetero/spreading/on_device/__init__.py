"""What a worker does on its device: it holds parts of arrays, and runs tiles and time steps."""
