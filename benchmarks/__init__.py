"""Measures hetero beside its peers, in one run, with every result checked."""
