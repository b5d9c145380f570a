"""Decides which worker gets which tile, and what happens when one fails."""
