"""The passes, each of which turns IR into IR. `manager.py` says what a pass is."""
