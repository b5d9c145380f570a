"""Questions about the IR: what a work-item touches, and what it costs."""
