"""The public array type and the functions that make and copy arrays."""
