"""SIMD lanes, and loads and stores of several elements at once."""
