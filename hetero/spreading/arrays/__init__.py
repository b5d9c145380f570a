"""The arrays that only `ht.spread` can reach: stored, temporary and resident ones."""
