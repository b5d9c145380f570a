"""Pickles of format version 1 look for `imap` here."""

from hetero.spreading.imap import imap

__all__ = ["imap"]
