"""The typed intermediate representation that every later stage works on."""
