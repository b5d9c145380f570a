"""Tells which build of a package is installed, without the slow step of importing it."""

import os
from functools import cache
from importlib.util import find_spec


@cache
def stamp(package: str) -> tuple[str, int] | None:
    """Return a value that changes when the package is reinstalled, or None if it is absent."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    return spec.origin, os.stat(spec.origin).st_mtime_ns
