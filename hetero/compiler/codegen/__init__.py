"""Emitters, which print the final IR as source code. The passes have made every decision."""
