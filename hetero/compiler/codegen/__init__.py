"""Emitters. They only print: every decision has been made by a pass."""
