"""The reverse sweep over the code of one work-item."""
