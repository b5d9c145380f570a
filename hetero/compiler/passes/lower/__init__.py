"""Passes that replace high-level statements with ones that the emitters can print."""
