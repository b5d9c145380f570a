"""Lets OpenCL work where the user's cache folder cannot be written.

PoCL lists no device without a folder for its cache, and pyopencl cannot make a kernel. Both go by
XDG_CACHE_HOME, and read it once, as they start.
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
    """A folder that lasts as long as the process, if the usual one will not do."""
    root = platformdirs.user_cache_path()
    if all(_is_writable(root / name) for name in _FOLDERS):
        return None
    folder = tempfile.mkdtemp(prefix="hetero-opencl-")
    atexit.register(_remove, folder, os.getpid())
    return folder


@contextmanager
def writable_caches() -> Iterator[None]:
    """The drivers are to be started inside. Afterwards the environment is as it was."""
    if not (folder := stand_in()):
        yield
        return
    # Mesa would still be writing to its cache when the folder is removed.
    settings = {"XDG_CACHE_HOME": folder, "MESA_SHADER_CACHE_DISABLE": "true"}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        importlib.import_module("pyopencl.invoker")  # it opens its cache on import
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def obstacle() -> str | None:
    """What keeps PoCL from starting, even so."""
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
    if os.getpid() == owner:  # a forked child must leave it to its parent
        shutil.rmtree(folder, ignore_errors=True)
