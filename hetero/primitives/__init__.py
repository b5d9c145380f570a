"""Building blocks of the library, as ordinary kernels."""
