"""`ht.tape`: records work on arrays, and runs its adjoints in reverse."""
