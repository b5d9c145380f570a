"""Which build of a tool is installed, found without the time that importing it takes."""

import os
from functools import cache
from importlib.util import find_spec


@cache
def stamp(package: str) -> tuple[str, int] | None:
    """Changes whenever the package is installed anew. None if it is absent."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    return spec.origin, os.stat(spec.origin).st_mtime_ns
