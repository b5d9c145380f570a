"""Math functions that are inlined, so that they run in SIMD lanes."""
