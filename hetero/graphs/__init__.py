"""Work that is recorded once, fused, and replayed without Python."""
