"""The one lock for compiling, for starting drivers, and for imports that are made at first use."""

import threading

compiling = threading.RLock()
