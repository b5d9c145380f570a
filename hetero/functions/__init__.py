"""The functions of `hetero.numpy`, and the methods of `ht.Array`, built from expressions.

They have NumPy's names and arguments, so NumPy's manual describes them. A result that is held in a
local variable is live, and would be stored if anything were computed then. So a function that
computes at once passes its operands through `lent`.
"""
