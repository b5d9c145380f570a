"""Graphs: launches and copies that are recorded once, fused, and then replayed without Python."""
