"""What runs tiles and tasks: local devices, and those of a Dask cluster."""
