"""The one lock for compiling and for starting drivers."""

import os
import threading

compiling = threading.RLock()

# A fork in the middle of a compile would leave the child with locks that nobody releases.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )
