"""Turns the atomic adds of an adjoint into gathers."""
