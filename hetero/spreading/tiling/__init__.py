"""Cuts a launch into tiles, and puts their results together."""
