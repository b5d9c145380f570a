"""`ht.debug`, which runs launches with checks for races, unset elements and NaNs."""
