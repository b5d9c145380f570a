"""Brings the usual spellings of a loop to one form, so that later passes need know only that one.

It is a `For` with no branch in its body. Each round reads its carried variables once, and assigns
them once.
"""
