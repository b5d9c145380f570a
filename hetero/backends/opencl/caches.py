"""Lets OpenCL work when the user's cache folder cannot be written.

Without a folder for their caches, PoCL lists no device and pyopencl cannot make a kernel. Both find
that folder through XDG_CACHE_HOME, which they read only once, when they start.
"""

import atexit
import importlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import platformdirs

_FOLDERS = ("pocl/kcache", "pytools", "pyopencl")


@cache
def stand_in() -> str | None:
    """Return a temporary cache folder for this process, or None if the usual one is writable."""
    root = platformdirs.user_cache_path()
    if all(_is_writable(root / name) for name in _FOLDERS):
        return None
    folder = tempfile.mkdtemp(prefix="hetero-opencl-")
    atexit.register(_remove, folder, os.getpid())
    return folder


@contextmanager
def writable_caches() -> Iterator[None]:
    """Point the environment at a writable cache while the drivers start, and then restore it."""
    if not (folder := stand_in()):
        yield
        return
    # Mesa would still be writing to its cache when the folder is removed.
    settings = {"XDG_CACHE_HOME": folder, "MESA_SHADER_CACHE_DISABLE": "true"}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        importlib.import_module("pyopencl.invoker")  # This module opens its cache on import.
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def obstacle() -> str | None:
    """Return a message if the user's POCL_CACHE_DIR keeps PoCL from starting, else None."""
    folder = os.environ.get("POCL_CACHE_DIR")
    if folder is None or (folder and _is_writable(Path(folder))):
        return None
    return (
        f"POCL_CACHE_DIR is {folder!r}, which cannot be written. Unset it, or name another folder."
    )


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave the folder for its parent.
        shutil.rmtree(folder, ignore_errors=True)
