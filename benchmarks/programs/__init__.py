"""Well-known programs, written plainly in hetero and in each of its peers."""
