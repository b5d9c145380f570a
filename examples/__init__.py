"""Small programs written with hetero. Each runs by itself, and the tests check it."""
