"""Decides which worker gets which tile or task, and what happens when a worker fails."""
