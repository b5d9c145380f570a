"""Analyses answer questions about the IR, such as which elements a kernel touches."""
