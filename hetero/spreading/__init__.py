"""Runs one launch (`ht.spread`) or many calls of a function (`ht.imap`) on several devices."""
