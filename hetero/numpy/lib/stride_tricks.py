"""Views of overlapping windows."""

from hetero.functions.views import sliding_window_view

__all__ = ["sliding_window_view"]
